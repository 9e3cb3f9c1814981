"""`SyncBatchNorm`, whose kernels exist only for CUDA, written with ordinary operators and all-reduce."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from ....patching.patches import Patches
from .. import compat
from ..core.triggers import first_request


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Any, group: Any) -> Any:
        context.group = group
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _SumOverRanks.apply(gradient, context.group), None


@first_request.defers
def install(patches: Patches) -> None:
    # `around`, because torch.compile would look through a wrapt wrapper and trace the original.
    if dist.is_available():
        patches.around(torch.nn.SyncBatchNorm, "forward", _wrap_forward)


def _wrap_forward(original: Any) -> Any:
    def forward(self: Any, input: Any) -> Any:
        if not (self.training and dist.is_initialized() and dist.get_world_size(_group(self)) > 1):
            return compat.BatchNorm.forward(self, input)
        self._check_input_dim(input)
        return _normalise(self, input)

    return forward


def _group(layer: Any) -> Any:
    return dist.group.WORLD if layer.process_group is None else layer.process_group


def _normalise(layer: Any, batch: Any) -> Any:
    values = batch.to(torch.promote_types(batch.dtype, torch.float32))
    axes = [0, *range(2, batch.dim())]
    per_channel = [1, -1] + [1] * (batch.dim() - 2)
    own_count = torch.tensor([batch.numel() // batch.shape[1]], dtype=torch.float64)
    totals = _SumOverRanks.apply(torch.cat([values.sum(axes).double(), own_count]), _group(layer))
    count = int(totals[-1])
    if count < 2:
        raise ValueError(f"Expected more than 1 value per channel when training, got input size {count}")
    mean = (totals[:-1] / count).to(values.dtype)
    # A second pass, since the mean of the squares loses the variance of data far from zero.
    centred = values - mean.view(per_channel)
    variance = _SumOverRanks.apply(centred.square().sum(axes), _group(layer)) / count
    if layer.track_running_stats:
        _update_running_statistics(layer, mean, variance * count / (count - 1))
    result = centred * torch.rsqrt(variance + layer.eps).view(per_channel)
    if layer.weight is not None:
        result = result * layer.weight.view(per_channel)
    if layer.bias is not None:
        result = result + layer.bias.view(per_channel)
    return result.to(batch.dtype)


def _update_running_statistics(layer: Any, mean: Any, variance: Any) -> None:
    with torch.no_grad():
        layer.num_batches_tracked.add_(1)
        momentum = 1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
        for running, latest in ((layer.running_mean, mean), (layer.running_var, variance)):
            running.copy_(running * (1 - momentum) + latest * momentum)
