"""What a call starts from, so that it can be repeated exactly after a failure, or be known not to be repeatable."""

from __future__ import annotations

import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from . import containers
from .backend import Backend, backends
from .containers import SCALARS

_TABLES = ("_parameters", "_buffers")


class Checkpoint:
    """What a model merely assigns or appends can be put back. What it changes in place cannot."""

    def __init__(self, backend: Backend, layers: list[Any], args: Any, kwargs: Any) -> None:
        self._inputs = (*args, *kwargs.values())
        self._fingerprint = _fingerprint(self._inputs)
        # This runs before every call of a model on the GPU, so it leaves the loops to C where it can.
        attributes = list(map(vars, layers))
        weights = [own[name] for own in attributes for name in _TABLES if name in own]
        self._tables: list[Any] = [*attributes, *(table for table in weights if isinstance(table, dict))]
        self._copies = list(map(dict, self._tables))
        self._weight_tables, self._weights = weights, _values_in(weights)
        self._version, usual = backend.version, backend.bookkeeping
        self._versions = list(map(self._version, self._weights))
        held = (own[name] for own in attributes if len(own) > len(usual) for name in own.keys() - usual)
        found = list(containers.walk([value for value in held if not _is_constant(value)], backends.tensors))
        self._containers = [(value, items) for value, items in found if items is not None]
        self._state = [(value, _stamp(value)) for value, items in found if items is None]
        numpy = sys.modules.get("numpy.random")
        self._random = [(random.setstate, random.getstate())]
        if numpy is not None:
            self._random.append((numpy.set_state, numpy.get_state()))
        self._restore_counters = backend.save_counters()

    def obstacle(self) -> str | None:
        """Why the call cannot be repeated, if it cannot."""
        if any(isinstance(value, Iterator) for value in self._inputs):
            return "it may have used up part of an iterator"
        if _fingerprint(self._inputs) != self._fingerprint:
            return "it has already changed an input"
        weights_changed = list(map(self._version, self._weights)) != self._versions
        # TorchScript keeps its own tables, which cannot be put back.
        foreign = _values_in([table for table in self._weight_tables if not isinstance(table, dict)])
        weights_changed |= not set(map(id, self._weights)).issuperset(map(id, foreign))
        if weights_changed or any(_stamp(value) != stamp for value, stamp in self._state):
            return "it has already changed a buffer or a weight"
        return None

    def restore(self) -> None:
        for table, before in zip(self._tables, self._copies):
            table.clear()
            table.update(before)
        for value, items in self._containers:
            if not isinstance(value, tuple) and not containers.are_same(items, containers.items_of(value) or []):
                containers.refill(value, items)
        for set_state, state in self._random:
            set_state(state)
        self._restore_counters()


def _values_in(tables: list[Any]) -> list[Any]:
    return [each for table in tables if table for each in table.values() if each is not None]


def _is_constant(value: Any) -> bool:
    return type(value) in SCALARS or (type(value) is tuple and SCALARS.issuperset(map(type, value)))


def _fingerprint(values: Any) -> list[object]:
    """Holds no tensor: one that the call drops, as a cache of keys does, has to be freed."""
    return [
        (id(value), _stamp(value) if items is None else [(key, _identity(item)) for key, item in items])
        for value, items in containers.walk(values, backends.tensors)
    ]


def _identity(value: Any) -> object:
    return (value,) if type(value) in SCALARS else id(value)


def _stamp(value: Any) -> object:
    """Changes when the contents of `value` do."""
    if isinstance(value, backends.tensors):
        return backends.of(value).version(value)
    if type(value).__name__ == "ndarray":
        return zlib.crc32(value.data if value.flags.c_contiguous and value.dtype.kind in "biufc" else value.tobytes())
    return len(value) if isinstance(value, (list, dict, set)) else None
