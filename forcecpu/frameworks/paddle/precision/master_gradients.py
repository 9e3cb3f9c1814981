"""`amp.decorate(master_grad=True)`: only a GPU can add a half gradient to the float32 one that is there."""

from __future__ import annotations

from typing import Any

import paddle

from ....patching.patches import Patches
from .. import compat
from ..compat import core
from ..core.state import before_operators, state
from . import half

_amp_state = compat.module("amp.auto_cast").amp_global_state


@before_operators.defers
def install(patches: Patches) -> None:
    patches.redirect(core.eager, "run_backward", _accumulate, stacks=True)


def _accumulate(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    if not _amp_state().use_master_grad:
        return wrapped(*args, **kwargs)
    _make_room()
    state.backward_depth += 1
    try:
        return wrapped(*args, **kwargs)
    finally:
        state.backward_depth -= 1
        # recompute() runs a backward pass inside another, and each ends by widening the gradients.
        _make_room() if state.backward_depth else _add_up()


def _make_room() -> None:
    for parameter in _amp_state().model_parameters:
        gradient = parameter.grad
        if half.holds_half(parameter) and gradient is not None and gradient.dtype == paddle.float32:
            state.master_gradients[id(parameter)] = (parameter, _total(parameter))
            _become(gradient, half.cast(gradient.detach().zero_(), parameter.dtype))


def _add_up() -> None:
    for parameter, _ in list(state.master_gradients.values()):
        _become(parameter.grad, _total(parameter))
    state.master_gradients.clear()


def _total(parameter: Any) -> Any:
    gradient = parameter.grad.detach().astype("float32")
    _, earlier = state.master_gradients.get(id(parameter), (None, None))
    return gradient.clone() if earlier is None else earlier.add_(gradient)


def _become(tensor: Any, value: Any) -> None:
    tensor.get_tensor()._share_data_with(value.get_tensor())
