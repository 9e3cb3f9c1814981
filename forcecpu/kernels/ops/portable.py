"""The few of torch's operators and options that the stand-ins need, and that its old releases lack."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch
from torch import Tensor


def without_autocast() -> Any:
    return torch.autocast("cpu", enabled=False) if hasattr(torch, "autocast") else contextlib.nullcontext()


def with_autograd() -> Any:
    """Inside a torch.library operator, enable_grad() alone records nothing. Leaving inference mode also lifts that."""
    return torch.inference_mode(False) if hasattr(torch, "inference_mode") else torch.enable_grad()


def without_nan(values: Tensor, number: float = 0) -> Tensor:
    """Infinities stay."""
    if hasattr(values, "nan_to_num"):
        return values.nan_to_num(number, math.inf, -math.inf)
    return values.masked_fill(values.isnan(), number)


def quotient(counts: Tensor, divisor: Tensor) -> Tensor:
    """Of integers, rounded towards zero."""
    try:
        return torch.div(counts, divisor, rounding_mode="trunc")
    except TypeError:
        return counts // divisor


def stable_order(values: Tensor, descending: bool = False) -> Tensor:
    """The indices that sort a vector, with ties as they came."""
    try:
        return values.sort(descending=descending, stable=True).indices
    except TypeError:
        ordered, order = values.sort(descending=descending)
        ranks = ordered.unique_consecutive(return_inverse=True)[1]
        return order[(ranks * len(values) + order).argsort()]


def unflatten(tensor: Tensor, dim: int, sizes: Any) -> Tensor:
    return tensor.view(*tensor.shape[:dim], *sizes, *tensor.shape[dim + 1 :])


def lengths_of(bounds: Tensor) -> Tensor:
    return bounds[1:] - bounds[:-1]


# Releases whose operators have no `default` may give this one other arguments.
HAS_LAYER_NORM_BACKWARD = hasattr(torch.ops.aten.native_layer_norm_backward, "default")


def layer_norm_with_statistics(rows: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    """The result for a matrix, and each row's mean and inverse deviation."""
    try:
        return torch.native_layer_norm(rows, rows.shape[1:], weight, bias, eps)
    except TypeError:
        return torch.native_layer_norm(rows, weight, bias, *rows.shape, eps)
