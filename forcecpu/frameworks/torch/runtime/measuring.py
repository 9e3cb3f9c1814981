"""`--memory` for torch: connects modules, optimisers and storages to the measurement."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import torch

from ....accounting.memory import closing
from ....patching.patches import Patches
from ...common import trees
from ...common.memory.census import Census
from ...common.memory.measurement import LEFT_OUT, Measurement
from ...common.memory.meter import Meter
from ...common.stubs import Function
from .. import compat
from ..core import placement
from ..core.triggers import first_request
from . import allocations, gpu_routes, holdings, spared_casts

Module = torch.nn.Module


class _Modules(Census):
    def children_of(self, module: Any) -> Iterable[tuple[str, Any]]:
        return [(name, child) for name, child in _table(module, "_modules") if isinstance(child, Module)]

    def tensors_of(self, module: Any) -> tuple[list[Any], list[Any]]:
        parameters, buffers = ([each for _, each in _table(module, name)] for name in ("_parameters", "_buffers"))
        return parameters, buffers

    def bytes_on_gpu(self, tensor: Any) -> tuple[int, int]:
        with placement.without_overrides():
            gradient = tensor.grad if tensor.is_leaf else None
        return _size_on_gpu(tensor), placement.size_of(gradient) or 0

    def records_gradients(self) -> bool:
        return torch.is_grad_enabled()


def install(patches: Patches) -> None:
    if not compat.CAN_MEASURE_MEMORY:
        return closing.refuse("torch", "2.2")
    census = _Modules(Meter())
    Measurement(patches, "torch", census, lambda: LEFT_OUT).watch_births(patches, Module)
    holdings.watch_placements(patches, census.meter)
    for name in ("to", "cuda", "to_empty"):
        patches.wrap(Module, name, lambda *call: _move(census, *call), stacks=True)
    mode = allocations.Counting(census.meter)
    patches.around(Module, "_call_impl", lambda original: _calling(census, mode, original), stacks=True)
    spared_casts.count(patches, mode)
    first_request.add(patches, lambda late: _begin(late, census, mode))


def _begin(patches: Patches, census: Census, mode: allocations.Counting) -> None:
    gpu_routes.step_all_at_once(patches)
    steps: dict[int, int] = {}

    def after_step(optimiser: Any, *_: Any) -> None:
        count = steps[id(optimiser)] = steps.get(id(optimiser), 0) + 1
        if not count & (count - 1) and not compat.is_compiling():
            for weight, state in list(optimiser.state.items()):
                census.optimiser_state[id(weight)] = sum(map(_size_on_gpu, trees.find(torch.Tensor, [state])))
            census.weigh()

    patches.on_undo(sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(after_step).remove)
    patches.on_undo(mode.switch_off)
    mode.is_on = True
    mode.enter_thread()


def _calling(census: Census, mode: allocations.Counting, original: Function) -> Function:
    thread = census.meter.thread

    def _call_impl(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not thread.depth and first_request.fired:
            mode.enter_thread()
        return census.call(module, original, (module, *args), kwargs)

    _call_impl.measures = True  # type: ignore[attr-defined]
    return _call_impl


def _move(census: Census, wrapped: Any, module: Any, args: Any, kwargs: Any) -> Any:
    # A GPU would convert each weight on its way. Here they all arrive before the first is converted.
    with census.meter.in_one_step():
        result = wrapped(*args, **kwargs)
    if isinstance(module, Module):
        census.weigh([census.enrol(module)])
    return result


def _table(module: Any, name: str) -> list[tuple[str, Any]]:
    """A scripted module's tables are no dicts."""
    return [(key, value) for key, value in vars(module).get(name, {}).items() if value is not None]


def _size_on_gpu(tensor: Any) -> int:
    return (placement.size_of(tensor) or 0) if getattr(placement.storage_of(tensor), "_forcecpu_gpu", None) else 0
