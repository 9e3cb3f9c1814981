"""Reads, copies and refills whatever may hold tensors: sequences, dicts and plain objects."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any, List, Tuple

Items = List[Tuple[Any, Any]]

SCALARS = frozenset((type(None), bool, int, float, complex, str, bytes))
DEEPEST, OBJECT_DEPTH = 40, 10
"""An object counts for that many containers, so that a search does not wander through the whole program."""
_LONG = 1000
_SEQUENCES = (list, tuple, deque)


def items_of(value: Any) -> Items | None:
    """What `value` holds, by key. None for what is no container, or is too long a list of numbers or words."""
    kind = type(value)
    if issubclass(kind, _SEQUENCES):
        return None if len(value) > _LONG and type(value[0]) in SCALARS else list(enumerate(value))
    if issubclass(kind, dict):
        return None if len(value) > _LONG and type(next(iter(value.values()))) in SCALARS else list(dict.items(value))
    # Models are callable. A copy of an object with a finaliser would run it too soon.
    if callable(value) or isinstance(value, ModuleType) or hasattr(kind, "__del__") or kind.__module__ == "logging":
        return None
    # A proxy stands for something else.
    if value.__class__ is not kind:
        return None
    if kind.__dictoffset__:
        return list(vars(value).items())
    return [(name, getattr(value, name)) for name in _slots(kind) if hasattr(value, name)] or None


def depth_of(value: Any) -> int:
    return 1 if isinstance(value, (*_SEQUENCES, dict)) else OBJECT_DEPTH


def are_same(first: Items, second: Items) -> bool:
    return len(first) == len(second) and all(a[1] is b[1] and a[0] == b[0] for a, b in zip(first, second))


def rebuilt(value: Any, items: Items) -> Any:
    """A copy of `value` that holds `items`, or `value` itself if it cannot be copied."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([item for _, item in items])
    if kind is dict:
        return dict(items)
    if isinstance(value, tuple):
        return getattr(kind, "_make", kind)([item for _, item in items])
    with suppress(TypeError):
        return refill(copy.copy(value) if isinstance(value, (*_SEQUENCES, dict)) else object.__new__(kind), items)
    return value


def refill(value: Any, items: Items) -> Any:
    """Makes a container that can be changed hold `items`."""
    if isinstance(value, _SEQUENCES):
        value.clear()  # type: ignore[union-attr]
        value.extend([item for _, item in items])  # type: ignore[union-attr]
    elif isinstance(value, dict) or type(value).__dictoffset__:
        table = value if isinstance(value, dict) else vars(value)
        for key in table.keys() - {key for key, _ in items}:
            del table[key]
        for key, item in items:
            if dict.get(table, key, table) is not item:
                table[key] = item
    else:
        for name, item in items:
            object.__setattr__(value, name, item)
    return value


def walk(values: Iterable[Any], leaves: tuple[type, ...]) -> Iterator[tuple[Any, Items | None]]:
    """Everything in `values` but scalars, each once, with what it holds."""
    waiting, seen = [(value, 0) for value in values], set()
    while waiting:
        value, depth = waiting.pop()
        if type(value) not in SCALARS and id(value) not in seen:
            seen.add(id(value))
            items = None if depth >= DEEPEST or isinstance(value, leaves) else items_of(value)
            yield value, items
            if items:
                depth += depth_of(value)
                waiting += [(item, depth) for _, item in items]


def _slots(kind: type) -> list[str]:
    declared = (vars(base).get("__slots__", ()) for base in kind.__mro__)
    return [name for names in declared for name in ((names,) if isinstance(names, str) else names) if name[:2] != "__"]
