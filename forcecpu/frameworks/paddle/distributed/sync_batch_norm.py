"""SyncBatchNorm, which has no CPU kernel."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import distributed

from ....accounting import policy
from ....patching.patches import Patches
from ...common.stubs import first_argument
from .. import compat
from ..precision import half


class _SumOverRanks(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context: Any, value: Any) -> Any:
        return _summed(value)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _summed(gradient)


def _summed(value: Any) -> Any:
    total = value.clone()
    distributed.all_reduce(total)
    return total


def install(patches: Patches) -> None:
    patches.wrap(paddle.nn.SyncBatchNorm, "forward", _forward)


def _forward(wrapped: Any, layer: Any, args: Any, kwargs: Any) -> Any:
    if not policy.request("kernel", "paddle", "paddle.nn.SyncBatchNorm", "gpu", explicit=False):
        return wrapped(*args, **kwargs)
    x = first_argument(args, kwargs)
    layer._check_data_format()
    if layer.training and paddle.in_dynamic_mode() and compat.ranks_are_joined():
        with policy.already_counted(), paddle.amp.auto_cast(enable=False):
            return _across_ranks(layer, x)
    options = {"momentum": layer._momentum, "epsilon": layer._epsilon, "data_format": layer._data_format}
    weights = (layer._mean, layer._variance, layer.weight, layer.bias)
    return paddle.nn.functional.batch_norm(x, *weights, training=layer.training, **options)


def _across_ranks(layer: Any, x: Any) -> Any:
    wide = x.astype("float32") if half.holds_half(x) else x
    channel = 1 if layer._data_format == "NCHW" else x.ndim - 1
    channels = x.shape[channel]
    others = [axis for axis in range(x.ndim) if axis != channel]
    shape = [channels if axis == channel else 1 for axis in range(x.ndim)]
    # Ranks may hold batches of different sizes, and even empty ones.
    count = _summed(paddle.full([1], x.size // channels, wide.dtype))
    mean = _SumOverRanks.apply(wide.sum(others)) / count
    centred = wide - mean.reshape(shape)
    variance = _SumOverRanks.apply((centred * centred).sum(others)) / count
    with paddle.no_grad():
        for running, value in ((layer._mean, mean), (layer._variance, variance)):
            paddle.assign(running * layer._momentum + value.astype(running.dtype) * (1 - layer._momentum), running)
    result = centred * paddle.rsqrt(variance + layer._epsilon).reshape(shape)
    if layer.weight is not None:
        result = result * layer.weight.reshape(shape)
    if layer.bias is not None:
        result = result + layer.bias.reshape(shape)
    return result.astype(x.dtype) if result.dtype != x.dtype else result
