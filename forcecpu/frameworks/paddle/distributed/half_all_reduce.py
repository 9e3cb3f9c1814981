"""Sums of float16 across ranks, which the gloo of Paddle 3.3 turns into infinities: they travel as float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import paddle
from paddle.base import core

from ....accounting import policy
from ....patching.patches import Patches
from ..core import interception

Function = Callable[..., Any]

_awaiting_backward: WeakSet[Any] = WeakSet()


def install(patches: Patches) -> None:
    if hasattr(core, "ProcessGroupGloo"):
        for name in ("all_reduce", "reduce"):
            patches.around(core.ProcessGroupGloo, name, _in_float32)
        patches.around(paddle.DataParallel, "forward", _averaging_ourselves)


def _in_float32(original: Function) -> Function:
    def reduce(group: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if not policy.redirecting or tensor.dtype != paddle.float16:
            return original(group, tensor, *args, **kwargs)
        with paddle.no_grad():
            wide = tensor.astype("float32")
            task = original(group, wide, *args, **kwargs)
            task.wait()
            paddle.assign(wide.astype("float16"), tensor)
        return task

    return reduce


def _averaging_ourselves(original: Function) -> Function:
    # DataParallel's reducer is compiled, and calls gloo behind our back.
    def forward(model: Any, *inputs: Any, **options: Any) -> Any:
        may_be_half = policy.redirecting and interception.is_filtering() and model._strategy.nranks > 1
        if not may_be_half or all(parameter.dtype != paddle.float16 for parameter in _shared(model)):
            return original(model, *inputs, **options)
        if paddle.is_grad_enabled() and model.grad_need_sync and model not in _awaiting_backward:
            _awaiting_backward.add(model)
            core.eager._add_backward_final_hook(lambda: _average(model))
        return model._layers(*inputs, **options)

    return forward


def _shared(model: Any) -> list[Any]:
    return [value for value in model.parameters() if value.trainable and not getattr(value, "no_sync", False)]


def _average(model: Any) -> None:
    _awaiting_backward.discard(model)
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
