"""The older ways to feed a model: loaders made from a generator, and a LoDTensor that is filled on a place."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ....introspection import frames
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..core import default_place, placement, places
from ..core.state import state
from . import factories

_API = "paddle.io.DataLoader.from_generator"
_TARGET = "_forcecpu_place"
# Paddle's other callers fill a parameter or an executor's feed, which are logged where they are made.
_FEEDERS = (f"{compat.BASE}.data_feeder", f"{compat.BASE}.lod_tensor")


def install(patches: Patches) -> None:
    patches.wrap(compat.DenseTensor, "set", _filling)
    for loader in compat.GENERATOR_LOADERS:
        patches.wrap(loader, "set_batch_generator", _connecting)
        patches.wrap(loader, "__next__", _next_batch)


def _filling(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    given = {**dict(zip(("array", "place"), args)), **kwargs}
    if (name := places.name_of(given.get("place"))) is not None:
        if not frames.called_by_framework() or frames.caller().f_globals.get("__name__") in _FEEDERS:
            nbytes = np.asarray(given["array"]).nbytes
            default_place.request("allocation", f"{compat.BASE}.LoDTensor.set", given["place"], name, nbytes)
    return wrapped(*args, **kwargs)


def _connecting(wrapped: Any, loader: Any, args: Any, kwargs: Any) -> Any:
    given = {**dict(zip(("reader", "places"), args)), **kwargs}
    if not loader.iterable:
        # The executor takes these batches itself, for its own place.
        return wrapped(**{**given, "reader": partial(_read_ahead, given["reader"])})
    target = given.get("places") or compat.default_place()
    setattr(loader, _TARGET, target[0] if isinstance(target, (list, tuple)) else target)
    return wrapped(*args, **kwargs)


def _read_ahead(reader: Function) -> Iterator[Any]:
    for batch in reader():
        state.read_ahead.append(_size_of(batch))
        yield batch


def _next_batch(wrapped: Any, loader: Any, args: Any, kwargs: Any) -> Any:
    batch, target = wrapped(), default_place.resolved(getattr(loader, _TARGET, places.CPUPlace()))
    if (name := places.name_of(target)) is not None:
        default_place.request("allocation", _API, target, name, _size_of(batch))
    for tensor in placement.tensors_in((batch,)):
        factories.mark_new_tensor(tensor, places.placement_of(target))
    return batch


def _size_of(batch: Any) -> int:
    if isinstance(batch, (dict, list, tuple)):
        return sum(map(_size_of, batch.values() if isinstance(batch, dict) else batch))
    return placement.size_of(batch) if isinstance(batch, placement.Tensor) else np.asarray(batch).nbytes
