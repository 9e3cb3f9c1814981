"""Sums of float16 across ranks, which the gloo of Paddle 3.3 turns into infinities: they travel as float32."""

from __future__ import annotations

from typing import Any

import paddle

from ....accounting import policy
from ....patching.patches import Patches
from .. import compat
from ..core.state import state


def install(patches: Patches) -> None:
    if compat.Gloo is not None:
        for name in ("all_reduce", "allreduce", "reduce"):
            patches.redirect(compat.Gloo, name, _in_float32, optional=True)
        patches.redirect(paddle.DataParallel, "forward", _forward)


def _in_float32(wrapped: Any, group: Any, args: Any, kwargs: Any) -> Any:
    tensor = args[0] if args else kwargs.pop("tensor")
    if tensor.dtype != paddle.float16:
        return wrapped(tensor, *args[1:], **kwargs)
    with paddle.no_grad():
        wide = tensor.astype("float32")
        task = wrapped(wide, *args[1:], **kwargs)
        task.wait()
        paddle.assign(wide.astype("float16"), tensor)
    return task


def _forward(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    # DataParallel's reducer is compiled, and calls gloo behind our back.
    may_be_half = state.filters and model._strategy.nranks > 1
    if not may_be_half or all(parameter.dtype != paddle.float16 for parameter in _shared(model)):
        return wrapped(*args, **kwargs)
    if compat.is_grad_enabled() and model.grad_need_sync and model not in state.awaiting_backward:
        state.awaiting_backward.add(model)
        compat.after_backward(lambda: _average(model))
    return model._layers(*args, **kwargs)


def _shared(model: Any) -> list[Any]:
    return [value for value in model.parameters() if value.trainable and not getattr(value, "no_sync", False)]


def _average(model: Any) -> None:
    state.awaiting_backward.discard(model)
    with paddle.no_grad(), policy.already_counted():
        for parameter in _shared(model):
            gradient = parameter.grad
            total = paddle.zeros(parameter.shape, "float32") if gradient is None else gradient.astype("float32")
            mean = total / model.group.nranks
            paddle.distributed.all_reduce(mean, group=model.group)
            if gradient is not None:
                paddle.assign(mean.astype(gradient.dtype), gradient)
            elif (mean != 0).any():
                # Only other ranks used this parameter.
                parameter._copy_gradient_from(mean.astype(parameter.dtype))
