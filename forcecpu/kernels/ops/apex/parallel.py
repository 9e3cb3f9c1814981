"""apex.parallel."""

from __future__ import annotations

from typing import Any

import torch
from torch import distributed, nn

from ....accounting import errors
from ..common import widened

__all__ = ["DistributedDataParallel", "SyncBatchNorm", "convert_syncbn_model"]


class DistributedDataParallel(nn.Module):
    """Averages gradients after every backward pass, however the module was called, which torch's class does not.

    apex's other options only arrange its buckets and streams.
    """

    def __init__(self, module: nn.Module, *tuning: Any, gradient_average: bool = True, **more_tuning: Any) -> None:
        super().__init__()
        self.module, self.gradient_average = module, gradient_average
        self.world_size = float(distributed.get_world_size())
        self._is_on, self._is_queued = True, False
        for parameter in module.parameters():
            distributed.broadcast(parameter.data, 0)
            if parameter.requires_grad:
                parameter.register_hook(self._queue)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # A backward pass that failed never ran its callback.
        self._is_queued = False
        return self.module(*args, **kwargs)

    def enable_allreduce(self) -> None:
        self._is_on = True

    def disable_allreduce(self) -> None:
        self._is_on = False

    def _queue(self, grad: Any) -> None:
        if self._is_on and not self._is_queued:
            self._is_queued = True
            torch.autograd.Variable._execution_engine.queue_callback(self._reduce)

    def _reduce(self) -> None:
        self._is_queued = False
        grads = [parameter.grad.data for parameter in self.module.parameters() if parameter.grad is not None]
        total = torch.cat([widened(grad).flatten() for grad in grads])
        distributed.all_reduce(total)
        if self.gradient_average:
            total /= self.world_size
        for grad, part in zip(grads, total.split([grad.numel() for grad in grads])):
            grad.copy_(part.view(grad.shape))


class SyncBatchNorm(nn.SyncBatchNorm):
    def __init__(self, *args: Any, channel_last: bool = False, fuse_relu: bool = False, **kwargs: Any) -> None:
        _refuse(channel_last or fuse_relu or any(args[6:]))
        super().__init__(*args[:6], **kwargs)


def convert_syncbn_model(module: nn.Module, process_group: Any = None, channel_last: bool = False) -> nn.Module:
    _refuse(channel_last)
    return nn.SyncBatchNorm.convert_sync_batchnorm(module, process_group)


def _refuse(is_asked: bool) -> None:
    if is_asked:
        raise errors.unsupported("apex's SyncBatchNorm with channel_last or fuse_relu", "Use torch.nn.SyncBatchNorm.")
