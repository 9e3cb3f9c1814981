"""`amp.decorate(master_grad=True)`: only a GPU can add a half gradient to the float32 one that is there."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import paddle
from paddle.base import core

from ....accounting import policy
from ....patching.patches import Patches
from ..core import first_request
from . import half

_state = sys.modules["paddle.amp.auto_cast"].amp_global_state
_set_aside: dict[int, tuple[Any, Any]] = {}
_depth = 0


def install(patches: Patches) -> None:
    first_request.defer(
        patches, "master gradients", lambda late: late.around(core.eager, "run_backward", _accumulating)
    )


def _accumulating(original: Callable[..., Any]) -> Callable[..., Any]:
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        global _depth
        if not (policy.redirecting and _state().use_master_grad):
            return original(*args, **kwargs)
        _make_room()
        _depth += 1
        try:
            return original(*args, **kwargs)
        finally:
            _depth -= 1
            # recompute() runs a backward pass inside another, and each ends by widening the gradients.
            _make_room() if _depth else _add_up()

    return run_backward


def _make_room() -> None:
    for parameter in _state().model_parameters:
        gradient = parameter.grad
        if half.holds_half(parameter) and gradient is not None and gradient.dtype == paddle.float32:
            _set_aside[id(parameter)] = (parameter, _total(parameter))
            _become(gradient, half.cast(gradient.detach().zero_(), parameter.dtype))


def _add_up() -> None:
    for parameter, _ in list(_set_aside.values()):
        _become(parameter.grad, _total(parameter))
    _set_aside.clear()


def _total(parameter: Any) -> Any:
    gradient = parameter.grad.detach().astype("float32")
    _, earlier = _set_aside.get(id(parameter), (None, None))
    return gradient.clone() if earlier is None else earlier.add_(gradient)


def _become(tensor: Any, value: Any) -> None:
    tensor.get_tensor()._share_data_with(value.get_tensor())
