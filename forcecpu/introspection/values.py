"""The values that the bytecode reader works with. No operation here can run code of the program's."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable
from typing import Any, NamedTuple

UNKNOWN: Any = object()
FAILS: Any = object()
"""The result of an operation that would raise."""
ANSWER = "<answer>"

_SCALARS = (bool, int, float, str, type(None))
_CONTAINERS = (tuple, list, dict, set, frozenset)
_STRING_METHODS = ("startswith", "endswith", "lower", "upper", "strip", "replace", "split", "count")
_ASSERTIONS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("assertTrue", "_assert", "_check"), bool),
    "assertFalse": operator.not_,
    "assertIsNotNone": lambda value: value is not None,
}
_COMPARING_ASSERTIONS: dict[str, Callable[[Any, Any], bool]] = {
    "assertEqual": operator.eq,
    "assertNotEqual": operator.ne,
    "assertGreater": operator.gt,
    "assertGreaterEqual": operator.ge,
    "assertIn": lambda member, text: member in text,
}


class Value(NamedTuple):
    """`object` is UNKNOWN where it cannot be told. `name` is the expression's spelling, such as "sys.exit"."""

    object: Any
    name: str = ""


class Device(NamedTuple):
    """What `torch.device(text)` returns, as far as a GPU check looks at it."""

    type: str

    def __str__(self) -> str:
        return self.type


class _Method(NamedTuple):
    owner: Any
    name: str


NOTHING = Value(UNKNOWN)


def is_plain(value: object) -> bool:
    return type(value) in _SCALARS or type(value) is Device


def summary(value: object) -> object:
    """A hashable stand-in that is equal for equal plain values."""
    return value if is_plain(value) else UNKNOWN


def truth(value: object) -> bool | None:
    return bool(value) if is_plain(value) or type(value) in _CONTAINERS else None


def jumps(opname: str, tested: object) -> bool | None:
    """Whether a conditional jump is taken, or None if that cannot be told."""
    if "NONE" in opname:
        return None if tested is UNKNOWN else (tested is None) != ("NOT_NONE" in opname)
    known = truth(tested)
    return None if known is None or "EXC_MATCH" in opname else known == ("TRUE" in opname)


def attribute(owner: Value, name: str) -> Value:
    spelling, found = f"{owner.name}.{name}", owner.object
    kind = type(found)
    if kind is Device:
        return Value(found.type if name == "type" else UNKNOWN, spelling)
    if name == "type" and (kind.__module__, kind.__name__) == ("torch", "device"):
        return Value(found.type, spelling)
    if (kind is str and name in _STRING_METHODS) or (issubclass(kind, dict) and name == "get"):
        return Value(_Method(found, name), spelling)
    try:
        stored = object.__getattribute__(found, "__dict__")
    except AttributeError:
        stored = {}
    if type(stored) in (dict, types.MappingProxyType) and name in stored:
        return Value(stored[name], spelling)
    # Configuration objects are often dictionaries read by attribute.
    return Value(item(found, name), spelling)


def item(container: Any, key: object) -> object:
    if type(container) in (str, list, tuple) and type(key) is int:
        return container[key] if -len(container) <= key < len(container) else FAILS
    return dict.get(container, key, UNKNOWN) if issubclass(type(container), dict) and is_plain(key) else UNKNOWN


def call(callee: Value, arguments: list[Value]) -> Value:
    given = [argument.object for argument in arguments]
    target, plain = callee.object, all(map(is_plain, given))
    result = UNKNOWN
    try:
        if type(target) is _Method and plain:
            result = getattr(str if type(target.owner) is str else dict, target.name)(target.owner, *given)
        elif callee.name == "len" and type(given[0]) in (*_CONTAINERS, str):
            result = len(given[0])
        elif callee.name in ("bool", "int") and plain:
            result = {"bool": bool, "int": int}[callee.name](*given)
        elif callee.name == "torch.device" and type(given[0]) is str:
            result = Device(given[0].partition(":")[0])
    except ValueError:
        result = FAILS
    except (TypeError, IndexError):
        result = UNKNOWN
    return Value(result, f"{callee.name}()")


def assertion(function: str, arguments: list[Value]) -> object:
    """Whether a call such as `self.assertTrue(...)` would pass, or UNKNOWN. None if the function asserts nothing."""
    if function in _ASSERTIONS and arguments:
        return _ASSERTIONS[function](arguments[0].object) if is_plain(arguments[0].object) else UNKNOWN
    if function in _COMPARING_ASSERTIONS and len(arguments) >= 2:
        return compare(_COMPARING_ASSERTIONS[function], *arguments[:2])
    return None


def compare(operation: Callable[[Any, Any], bool], left: Value, right: Value) -> object:
    first, second = left.object, right.object
    # Whatever a count of GPUs is compared with, none are too few.
    if left.name == ANSWER and type(first) is int and first == 0 and second is UNKNOWN:
        second = 1
    if right.name == ANSWER and type(second) is int and second == 0 and first is UNKNOWN:
        first = 1
    try:
        return operation(first, second) if is_plain(first) and is_plain(second) else UNKNOWN
    except TypeError:
        return UNKNOWN


def identical(left: object, right: object) -> object:
    return UNKNOWN if left is UNKNOWN or right is UNKNOWN else left is right


def contained(member: Any, container: Any) -> object:
    if type(container) is str:
        return member in container if type(member) is str else UNKNOWN
    known = type(container) in _CONTAINERS and is_plain(member) and all(map(is_plain, container))
    return member in container if known else UNKNOWN
