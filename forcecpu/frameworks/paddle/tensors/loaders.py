"""DataLoader, whose batches land on the place that it was given or on the default one."""

from __future__ import annotations

from typing import Any, List

import paddle

from ....patching.patches import Patches
from .. import compat
from ..core import default_place, placement, places
from . import factories

_API = "paddle.io.DataLoader"


class _Places(List[Any]):
    """A loader's places, which it hands to its iterators, and the place that they stand for."""

    target: Any = None


def install(patches: Patches) -> None:
    patches.wrap(paddle.io.DataLoader, "__init__", _constructing)
    for name in ("_DataLoaderIterSingleProcess", "_DataLoaderIterMultiProcess"):
        patches.wrap(getattr(compat.module("io.dataloader.dataloader_iter"), name), "__next__", _next_batch)


def _constructing(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> None:
    given = args[2] if len(args) > 2 else kwargs.get("places")
    target = (given[0] if given and isinstance(given, (list, tuple)) else given) or compat.default_place()
    name = places.name_of(target)
    if name is not None:
        default_place.request("device", _API, target, name)
    wrapped(*args, **kwargs)
    instance.places = _Places(instance.places)
    instance.places.target = target


def _next_batch(wrapped: Any, iterator: Any, args: Any, kwargs: Any) -> Any:
    target = getattr(iterator._places, "target", places.CPUPlace())
    target = default_place.resolved(target)
    name = places.name_of(target)
    batch = wrapped()
    tensors = list(placement.tensors_in((batch,)))
    if name is not None and tensors:
        default_place.request("allocation", _API, target, name, sum(map(placement.size_of, tensors)))
    for tensor in tensors:
        factories.mark_new_tensor(tensor, places.placement_of(target))
    return batch
