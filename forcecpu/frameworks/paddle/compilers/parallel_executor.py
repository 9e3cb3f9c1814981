"""fluid's ParallelExecutor and `with_data_parallel`, which split a batch between the places of one process."""

from __future__ import annotations

from typing import Any

from ....accounting import policy
from ....patching.patches import Patches
from .. import compat
from ..core import default_place, places


def install(patches: Patches) -> None:
    patches.wrap(compat.ParallelExecutor, "__init__", _constructing)
    patches.redirect(compat.base.CompiledProgram, "_get_places", _finding_places)


def _constructing(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    if not (args[0] if args else kwargs.get("use_cuda")):
        return wrapped(*args, **kwargs)
    default_place.request("device", "paddle.static.ParallelExecutor", places.GPU, places.GPU)
    with policy.already_counted():
        return wrapped(*args, **kwargs)


def _finding_places(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    # Paddle takes our place for the CPU, and would split the batch between CPU_NUM places.
    place, given = args
    if given is not None or not places.is_gpu(places.name_of(default_place.resolved(place))):
        return wrapped(*args)
    with policy.already_counted():
        return compat.framework.cuda_places()
