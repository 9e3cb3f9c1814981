"""The values that the reader works with. No operation here runs code of the program's."""

from __future__ import annotations

import operator
import os
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from .scope import UNBOUND, UNKNOWN, Live

GAP = "\0"
"""Stands for the part of a text that cannot be told."""
ANSWER = "<answer>"

views: dict[type, Callable[[Any], object]] = {}
"""How to see a framework's objects of these types as plain values."""

_SCALARS = (bool, int, float, str, type(None))
_CONTAINERS = (tuple, list, set, frozenset)
_MOST_ITEMS = 64
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "/": operator.truediv, "//": operator.floordiv, "%": operator.mod}
_BINDING = (types.FunctionType, types.MethodDescriptorType, types.MemberDescriptorType, staticmethod, classmethod)


class Value(NamedTuple):
    """`object` may be UNKNOWN or a `Live` expression. `spelling` only tells one expression from another."""

    object: Any
    spelling: str = ""
    from_answer: bool = False


class Device(NamedTuple):
    """What `torch.device(text)` returns, as far as a question looks at it."""

    type: str

    def __str__(self) -> str:
        return self.type


class Each(NamedTuple):
    """A collection that is not empty, and whose items are all like `item`."""

    item: Any


class Fails(NamedTuple):
    """The result of an operation that would raise."""

    error: type[BaseException]


NOTHING = Value(UNKNOWN)


def apply(function: Callable[..., Any], *operands: Value, spelling: str = "") -> Value:
    objects = tuple(operand.object for operand in operands)
    result = Live(function, objects) if any(type(each) is Live for each in objects) else function(*objects)
    return Value(result, spelling, any(operand.from_answer for operand in operands))


def merge(first: Value, second: Value) -> Value:
    """What is known where two paths meet."""
    if first is second:
        return first
    same = first.object is second.object or (is_plain(first.object) and summary(first.object) == summary(second.object))
    spelling = first.spelling if first.spelling == second.spelling else ANSWER * (ANSWER in (first[1], second[1]))
    merged = Value(first.object if same else UNKNOWN, spelling, first.from_answer or second.from_answer)
    return first if merged.object is first.object and merged[1:] == first[1:] else merged


def is_plain(value: object) -> bool:
    return type(value) in _SCALARS or type(value) is Device


def summary(value: Any) -> Any:
    """The value as far as it is plain, so that it can be hashed, compared and kept."""
    if type(value) is Each:
        return Each(summary(value.item))
    if type(value) in _CONTAINERS and len(value) <= _MOST_ITEMS:
        return tuple(each if is_plain(each) else UNKNOWN for each in value)
    return value if is_plain(value) else UNKNOWN


def truth(value: Any) -> Any:
    if type(value) is str and GAP in value:
        return bool(value.strip(GAP)) or UNKNOWN
    return bool(value) if is_plain(value) or type(value) in (*_CONTAINERS, dict, Each) else UNKNOWN


def negation(value: Any) -> Any:
    known = truth(value)
    return known if known is UNKNOWN else not known


def text(value: Any) -> str:
    if type(value) is Device:
        return value.type + GAP * (value.type != "cpu")
    if type(value) in (Each, tuple):
        return GAP + GAP.join(map(text, value)) + GAP
    return str(value) if is_plain(value) else GAP


def concatenate(*parts: Any) -> str:
    return "".join(map(text, parts))


def collect(*items: Any) -> tuple[Any, ...]:
    return items


def extend(first: Any, second: Any) -> Any:
    return first + summary(second) if type(first) is type(summary(second)) is tuple else UNKNOWN


def attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind in views:
        return attribute(views[kind](owner), name)
    if kind is Device:
        return owner.type if name == "type" else UNKNOWN
    if _is_unknown(owner) or kind is Each:
        return UNKNOWN
    if owner is None and not hasattr(None, name):
        return Fails(AttributeError)
    is_class = issubclass(kind, type)
    inherited = _in_classes(owner if is_class else kind, name)
    if not is_class and type(inherited) is not property:
        try:
            own = object.__getattribute__(owner, "__dict__")
        except AttributeError:
            own = None
        if type(own) is dict and name in own:
            return own[name]
    if type(inherited) in _BINDING:
        try:
            return inherited.__get__(None, owner) if is_class else inherited.__get__(owner, kind)
        except (AttributeError, TypeError):
            return UNKNOWN
    if inherited is UNKNOWN:
        # Configuration objects are often dictionaries read by attribute.
        return dict.get(owner, name, UNKNOWN) if issubclass(kind, dict) else UNKNOWN
    return inherited if _in_classes(type(inherited), "__get__") is UNKNOWN else UNKNOWN


def _in_classes(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return UNKNOWN


def _is_unknown(value: object) -> bool:
    return value is UNKNOWN or value is UNBOUND or type(value) is Fails


def item(container: Any, key: Any) -> Any:
    if type(container) is Each:
        return container.item if type(key) is int else UNKNOWN
    if type(container) in (str, list, tuple) and type(key) is int:
        return attempt(operator.getitem, container, key)
    if container is os.environ and type(key) is str:
        return os.environ.get(key, UNKNOWN)
    return dict.get(container, key, UNKNOWN) if issubclass(type(container), dict) and is_plain(key) else UNKNOWN


def attempt(function: Callable[..., Any], *operands: Any) -> Any:
    """The result for operands that are known to be harmless. A failure counts only if they are known in full."""
    try:
        result = function(*operands)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        return UNKNOWN if any(map(_has_gaps, operands)) else Fails(type(error))
    return tuple(result) if type(result) is list else result


def _has_gaps(value: Any) -> bool:
    return GAP in value if type(value) is str else type(value) is tuple and any(map(_has_gaps, value))


def arithmetic(symbol: str, left: Any, right: Any) -> Any:
    if type(left) is str and symbol == "%":
        return left + GAP + text(right)
    if symbol in _ARITHMETIC and type(left) in _SCALARS and type(right) in _SCALARS:
        return attempt(_ARITHMETIC[symbol], left, right)
    return concatenate(left, right) if symbol == "+" and str in (type(left), type(right)) else UNKNOWN


def compare(symbol: str, left: Any, right: Any) -> Any:
    if symbol in ("!=", "is not", "not in"):
        return negation(compare({"!=": "==", "is not": "is", "not in": "in"}[symbol], left, right))
    if _is_unknown(left) or _is_unknown(right):
        return UNKNOWN
    if symbol == "is":
        return left is right if {type(left), type(right)} & {bool, type(None)} else UNKNOWN
    if symbol == "==":
        return _equal(summary(left), summary(right))
    if symbol == "in":
        if type(right) is str:
            # The part that is not known may hold it.
            return (left in right or (GAP in right and UNKNOWN)) if type(left) is str and GAP not in left else UNKNOWN
        items = summary(right)
        return some([_equal(summary(left), each) for each in items]) if type(items) in (tuple, Each) else UNKNOWN
    known = symbol in _ORDER and type(left) in _SCALARS and type(right) in _SCALARS
    return attempt(_ORDER[symbol], left, right) if known else UNKNOWN


def _equal(left: Any, right: Any) -> Any:
    kinds = {type(left), type(right)}
    if kinds == {Each, tuple}:
        alike, items = (left, right) if type(left) is Each else (right, left)
        return every([_equal(alike.item, each) for each in items]) if items else UNKNOWN
    if kinds == {tuple}:
        return len(left) == len(right) and every(list(map(_equal, left, right)))
    if kinds == {Device}:
        # Two GPUs may differ in their index.
        return left == right and (left.type == "cpu" or UNKNOWN)
    known = kinds.issubset(_SCALARS) and not _has_gaps((left, right))
    return left == right if known else UNKNOWN


def some(items: Any) -> Any:
    truths = list(map(truth, items))
    return True in truths or (UNKNOWN if UNKNOWN in truths else False)


def every(items: Any) -> Any:
    return negation(some(map(negation, items)))
