"""Tensors inside lists, tuples and dicts. The frameworks' own walkers are too slow for an operator's arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any


def find(kind: type, values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, kind):
            yield value
        elif isinstance(value, (list, tuple, dict)):
            yield from find(kind, value.values() if isinstance(value, dict) else value)


def convert(values: Any, change: Callable[[Any], Any]) -> Any:
    """`values` with `change` applied to everything inside its lists, tuples and dicts."""
    if type(values) in (list, tuple):
        return type(values)([convert(value, change) for value in values])
    if type(values) is dict:
        return {key: convert(value, change) for key, value in values.items()}
    return change(values)
