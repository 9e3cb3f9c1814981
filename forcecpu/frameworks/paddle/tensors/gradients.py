"""Gradients that Paddle's compiled code hands to the program. Each is where the tensor is that it belongs to."""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from typing import Any

import paddle

from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..core import placement
from ..core.placement import UNDECIDED, Tensor
from ..core.state import wrap_all_operators

# The placements of the outputs of the PyLayer that is being applied, for its context to keep.
_outputs: ContextVar[list[int] | None] = ContextVar("forcecpu_outputs", default=None)


def install(patches: Patches) -> None:
    patches.around(Tensor, "register_hook", _hooking)
    # A legacy operator's gradients are on the default device, like every result.
    if not compat.ONLY_LEGACY_OPS:
        wrap_all_operators.add(patches, _watch)


def _watch(patches: Patches) -> None:
    patches.around(compat.eager, "run_partial_grad", _differentiating)
    patches.set(paddle.autograd.PyLayer, "apply", _Apply(paddle.autograd.PyLayer))
    context = compat.PyLayerBackward
    patches.set(context, "__init__", _keep_outputs)
    patches.around(context, "backward", _placing_gradients)


def _place(gradients: Any, placements: list[int]) -> None:
    for gradient, where in zip(gradients, placements):
        if isinstance(gradient, Tensor) and where != UNDECIDED:
            placement.put(gradient, where)


def _hooking(original: Function) -> Function:
    def register_hook(self: Any, hook: Function) -> Any:
        # A weight may move later, and an activation may be gone by the time that its gradient comes.
        owner, where = weakref.ref(self), placement.of(self)

        def placing(gradient: Any) -> Any:
            _place((gradient,), [where if (tensor := owner()) is None else placement.of(tensor)])
            return hook(gradient)

        return original(self, placing)

    return register_hook


def _differentiating(original: Function) -> Function:
    def run_partial_grad(outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        gradients = original(outputs, inputs, *args, **kwargs)
        _place(gradients, list(map(placement.of, inputs)))
        return gradients

    return run_partial_grad


class _Apply:
    """`PyLayer.apply`. A class method of ours would be pickled under our name."""

    def __init__(self, layer: type) -> None:
        self._layer = layer

    def __get__(self, instance: Any, layer: type) -> _Apply:
        return _Apply(layer)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._layer, "apply")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        placements: list[int] = []
        token = _outputs.set(placements)
        try:
            result = vars(compat.eager.PyLayer)["apply"](self._layer, *args, **kwargs)
        finally:
            _outputs.reset(token)
        placements.extend(map(placement.of, placement.tensors_in((result,))))
        return result


def _keep_outputs(context: Any) -> None:
    context._output_placements = _outputs.get()


def _placing_gradients(original: Function) -> Function:
    def backward(context: Any, *gradients: Any) -> Any:
        flat = (each for value in gradients for each in (value if isinstance(value, (list, tuple)) else [value]))
        _place(flat, getattr(context, "_output_placements", None) or [])
        return original(context, *gradients)

    return backward
