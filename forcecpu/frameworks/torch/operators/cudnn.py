"""Operators that name cuDNN or MIOpen. Those with a plain twin run as it; the rest say what to call instead."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ....patching.patches import Patches
from ...common.stubs import refusing
from .. import compat
from ..core.stubs import Stubs
from ..core.triggers import first_request

functional = torch.nn.functional


def _convolution(x: Any, weight: Any, padding: Any, stride: Any, dilation: Any, groups: int, *_: Any) -> Any:
    return torch.convolution(x, weight, None, stride, padding, dilation, False, [0] * len(stride), groups)


def _transposed(x: Any, weight: Any, padding: Any, extra: Any, stride: Any, dilation: Any, groups: int, *_: Any) -> Any:
    return torch.convolution(x, weight, None, stride, padding, dilation, True, extra, groups)


def _biased(x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    return torch.convolution(x, weight, bias, stride, padding, dilation, False, [0] * len(stride), groups)


_TWINS: dict[str, Callable[..., Any]] = {
    "cudnn_convolution": _convolution,
    "cudnn_convolution_transpose": _transposed,
    "cudnn_convolution_relu": lambda *args: _biased(*args).relu(),
    "cudnn_convolution_add_relu": lambda x, weight, z, alpha, *rest: (
        _biased(x, weight, *rest).add(z, alpha=1 if alpha is None else alpha).relu()
    ),
    "cudnn_grid_sampler": lambda x, grid: functional.grid_sample(x, grid, align_corners=True),
    "cudnn_affine_grid_generator": lambda theta, *size: functional.affine_grid(theta, size, align_corners=True),
}
_HINTS = {
    "cudnn_batch_norm": "torch.nn.functional.batch_norm",
    "_cudnn_rnn": "torch.nn.LSTM, GRU or RNN",
    "_cudnn_ctc_loss": "torch.nn.functional.ctc_loss",
    "miopen_batch_norm": "torch.nn.functional.batch_norm",
    "miopen_convolution": "torch.nn.functional.conv2d",
    "miopen_rnn": "torch.nn.LSTM, GRU or RNN",
    **dict.fromkeys(
        ("batch_norm_stats", "batch_norm_elemt", "batch_norm_gather_stats", "batch_norm_gather_stats_with_counts"),
        "torch.nn.SyncBatchNorm",
    ),
}


@first_request.defers
def install(patches: Patches) -> None:
    stubs, hint = Stubs(patches, torch), "It exists only for GPUs; use {} instead."
    stubs.kernels(**{name: functools.partial(_call_twin, name) for name in _TWINS})
    stubs.kernels(**{name: refusing(f"torch.{name}", hint.format(other)) for name, other in _HINTS.items()})


def _call_twin(name: str, /, *args: Any, **kwargs: Any) -> Any:
    parameters = compat.schema_of(name).arguments[len(args) :]
    return _TWINS[name](*args, *(kwargs.get(parameter.name, kwargs.get("input")) for parameter in parameters))
