"""Batch and group norm with the channels last, for which the CPU has kernels that are less exact than its others.

They add each channel's values in a row, and group norm takes the variance as a difference of two such sums.
"""

from __future__ import annotations

from typing import Any

import torch

from ....patching.patches import Patches
from ..core.dispatch import Kernel, Kernels, cast
from ..core.triggers import first_large
from .corrections import correct

# Higher than for norms, because reordering takes longer than the layer does. The error here is about 0.02%.
_LONG = 2**20
# However short a sum is, it has the rounding error of about this many terms.
_SHORTEST = 2**10


@first_large.defers
def install(patches: Patches) -> None:
    kernels = Kernels(patches)
    correct(kernels, "native_batch_norm", _has_long_channels, _batch_norm)
    correct(kernels, "native_batch_norm_backward", _has_long_channels, _batch_norm_backward)
    correct(kernels, "native_group_norm", _has_channels_last, _group_norm)


def _has_long_channels(values: Any) -> bool:
    count = values.numel()
    return count > _LONG and values.dtype is not torch.float64 and count > _LONG * values.size(1)


def _has_channels_last(values: Any) -> bool:
    return values.dim() > 3 and not values.is_contiguous() and values.dtype is not torch.float64


def _is_interleaved(values: Any) -> bool:
    return values.movedim(1, -1).is_contiguous()


def _batch_norm(original: Kernel, values: Any, *args: Any) -> Any:
    training = args[4]
    if not (training and _is_interleaved(values)):
        return original(values, *args)
    by_channel = values.transpose(0, 1)
    result, *statistics = original(by_channel.contiguous().view(1, len(by_channel), -1), *args)
    return (torch.empty_like(values).copy_(result.view(by_channel.shape).transpose(0, 1)), *statistics)


def _batch_norm_backward(original: Kernel, gradient: Any, values: Any, *args: Any) -> Any:
    weight, _, _, mean, inverse_deviation, training, _, wanted = args
    if not (training and _is_interleaved(values)):
        return original(gradient, values, *args)
    rows, gradient = (each.movedim(1, -1).reshape(-1, len(mean)) for each in (values, gradient))
    normal = (rows - cast(mean, torch.float32)).mul_(inverse_deviation)
    of_weight, of_bias = (normal * gradient).sum(0), gradient.sum(0, dtype=torch.float32)
    result = normal.mul_(-of_weight / len(rows)).add_(gradient).sub_(of_bias / len(rows))
    result.mul_(inverse_deviation if weight is None else inverse_deviation * weight)
    result = cast(result, values.dtype).view(values.movedim(1, -1).shape).movedim(-1, 1)
    results = result, cast(of_weight, mean.dtype), cast(of_bias, mean.dtype)
    return tuple(each if is_wanted else None for each, is_wanted in zip(results, wanted))


def _group_norm(original: Kernel, values: Any, *args: Any) -> Any:
    result, mean, inverse_deviation = original(values, *args)
    # The sums' error grows with their length, and the difference magnifies it by (mean / deviation) squared.
    magnification = 1 + (cast(mean, torch.float32) * inverse_deviation).square_().max().item()
    if magnification * max(values.numel() // mean.numel(), _SHORTEST) <= _LONG:
        return result, mean, inverse_deviation
    exact, *statistics = original(values.contiguous(), *args)
    return (result.copy_(exact), *statistics)
