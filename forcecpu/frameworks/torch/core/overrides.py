"""Patches `Tensor`'s methods and properties without losing the tables that subclasses keep of them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from ....patching.patches import Patches
from . import placement


class _Getter(property):
    """Unlike a plain property, takes the name that `__torch_function__` handlers look for."""


def patch_method(patches: Patches, name: str, make: Callable[[Any], Any]) -> None:
    """For hot paths. A wrapt wrapper equals its original and needs no entry in those tables, but is slower."""
    replacement = patches.around(torch.Tensor, name, make, optional=True)
    if replacement is not None:
        _add_to_tables(patches, replacement.__wrapped__, replacement)


def patch_property(
    patches: Patches, name: str, make: Callable[[Any], Callable[[Any], Any]], writable: bool = False
) -> None:
    """`make` gets the function that reads the real value."""
    original = getattr(torch.Tensor, name)
    replacement = _Getter(make(original.__get__), *((original.__set__, original.__delete__) if writable else ()))
    vars(replacement).update(__name__=name, __objclass__=torch.Tensor, __doc__=original.__doc__)
    patches.set(torch.Tensor, name, replacement)
    _add_to_tables(patches, original.__get__, replacement.__get__)


def _add_to_tables(patches: Patches, original: Any, replacement: Any) -> None:
    # torch hands `__torch_function__` whatever the class holds now, and lazy parameters, for one,
    # look that up in a list made when they were defined.
    for table in _tables():
        if type(table) is dict and original in table and replacement not in table:
            patches.on_undo(partial(table.pop, replacement, None))
            table[replacement] = table[original]
        elif type(table) is set and original in table and replacement not in table:
            patches.on_undo(partial(table.discard, replacement))
            table.add(replacement)
        elif type(table) is list and any(item is original for item in table):
            patches.append(table, replacement)


def _tables() -> Iterator[Any]:
    classes = {base for subclass in placement.tensor_classes() for base in subclass.__mro__} - set(torch.Tensor.__mro__)
    modules = {sys.modules.get(each.__module__) for each in classes}
    for owner in (*classes, *modules):
        yield from list(getattr(owner, "__dict__", {}).values())
