"""DataLoader, whose batches land on the place that it was given or on the default one."""

from __future__ import annotations

from typing import Any

import paddle

from ....patching.patches import Patches
from .. import compat
from ..core import default_place, placement, places
from ..core.reporting import report
from . import factories

_API = "paddle.io.DataLoader"


class _Places(list[Any]):
    """A loader's places, which it hands to its iterators, and the accelerator that they stand for."""

    target: Any = None
    name: str | None = None


def install(patches: Patches) -> None:
    patches.wrap(paddle.io.DataLoader, "__init__", _constructing)
    for name in ("_DataLoaderIterSingleProcess", "_DataLoaderIterMultiProcess"):
        patches.wrap(getattr(compat.module("io.dataloader.dataloader_iter"), name), "__next__", _next_batch)


def _constructing(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> None:
    given = args[2] if len(args) > 2 else kwargs.get("places")
    target = (given[0] if given and isinstance(given, (list, tuple)) else given) or compat.default_place()
    name = places.name_of(target)
    if name is not None:
        report("device", _API, name, explicit=default_place.is_explicit(_API, target, name))
    wrapped(*args, **kwargs)
    instance.places = _Places(instance.places)
    instance.places.target, instance.places.name = target, name


def _next_batch(wrapped: Any, iterator: Any, args: Any, kwargs: Any) -> Any:
    name = getattr(iterator._places, "name", None)
    batch = wrapped()
    tensors = list(placement.tensors_in((batch,)))
    if name is not None and tensors:
        default_place.report_allocation(_API, iterator._places.target, name, sum(map(placement.size_of, tensors)))
    for tensor in tensors:
        factories.mark_new_tensor(tensor, name)
    return batch
