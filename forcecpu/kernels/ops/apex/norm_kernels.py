"""fused_layer_norm_cuda. A backward kernel is given the input, or with `memory_efficient` the output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..common import narrowed, native, require, widened
from ..portable import HAS_LAYER_NORM_BACKWARD, layer_norm_with_statistics, without_autocast


def normalise(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float, centre: bool, dtype: Any
) -> list[Tensor]:
    """The result, each row's mean if `centre`, and the inverse of its deviation. The result has a gradient."""
    rows = _rows(x, shape)
    weight, bias = (None if each is None else each.to(rows.dtype).flatten() for each in (weight, bias))
    with without_autocast():
        if centre:
            out, *statistics = layer_norm_with_statistics(rows, weight, bias, eps)
        else:
            statistics = [torch.rsqrt((rows * rows).mean(1, keepdim=True) + eps)]
            out = rows * statistics[0] if weight is None else rows * statistics[0] * weight
    return [out.to(dtype).view(x.shape), *(each.flatten() for each in statistics)]


def _rows(x: Tensor, shape: Sequence[int]) -> Tensor:
    is_matched = 0 < len(shape) <= x.dim() and tuple(x.shape[-len(shape) :]) == tuple(shape)
    require(is_matched, f"an input of the shape {tuple(x.shape)} does not end in the normalized_shape {tuple(shape)}")
    return widened(x).reshape(-1, torch.Size(shape).numel()).contiguous()


@native
def _backward(
    grad: Tensor,
    mean: Tensor | None,
    inverse: Tensor,
    saved: Tensor,
    shape: Sequence[int],
    parameters: tuple[Tensor, ...],
    eps: float,
    is_output: bool,
    centre: bool,
) -> list[Tensor]:
    rows, grad, inverse = _rows(saved, shape), _rows(grad, shape), inverse[:, None]
    weight, bias = [*(widened(each).flatten() for each in parameters), None, None][:2]
    if mean is not None and not is_output and HAS_LAYER_NORM_BACKWARD:
        wanted = [True, bool(parameters), bool(parameters)]
        arguments = (grad, rows, rows.shape[1:], mean[:, None], inverse, weight, bias, wanted)
        found = torch.ops.aten.native_layer_norm_backward(*arguments)
        return [each.to(like.dtype).view(like.shape) for each, like in zip(found, (saved, *parameters))]
    if is_output:
        rows = rows if bias is None else rows - bias
        # The kernel does not divide by a weight nearer to zero than epsilon.
        unit = (
            rows if weight is None else rows / torch.where(weight >= 0, weight.clamp(min=eps), weight.clamp(max=-eps))
        )
    else:
        unit = rows * inverse if mean is None else (rows - mean[:, None]).mul_(inverse)
    of_unit = grad if weight is None else grad * weight
    of_rows = torch.addcmul(of_unit, unit, (of_unit * unit).mean(1, keepdim=True), value=-1)
    if centre:
        of_rows -= of_unit.mean(1, keepdim=True)
    sums = [(grad if index else grad * unit).sum(0).view(each.shape) for index, each in enumerate(parameters)]
    return narrowed((of_rows.mul_(inverse).view(saved.shape), *sums), (saved, *parameters))


@native
def forward(x: Tensor, shape: Sequence[int], eps: float) -> list[Tensor]:
    return normalise(x, shape, None, None, eps, True, x.dtype)


@native
def forward_affine(x: Tensor, shape: Sequence[int], weight: Tensor, bias: Tensor, eps: float) -> list[Tensor]:
    return normalise(x, shape, weight, bias, eps, True, x.dtype)


@native
def forward_affine_mixed_dtypes(x: Tensor, shape: Any, weight: Tensor, bias: Tensor, eps: float) -> list[Tensor]:
    return normalise(x, shape, weight, bias, eps, True, weight.dtype)


@native
def rms_forward(x: Tensor, shape: Sequence[int], eps: float) -> list[Tensor]:
    return normalise(x, shape, None, None, eps, False, x.dtype)


@native
def rms_forward_affine(x: Tensor, shape: Sequence[int], weight: Tensor, eps: float) -> list[Tensor]:
    return normalise(x, shape, weight, None, eps, False, x.dtype)


@native
def rms_forward_affine_mixed_dtypes(x: Tensor, shape: Sequence[int], weight: Tensor, eps: float) -> list[Tensor]:
    return normalise(x, shape, weight, None, eps, False, weight.dtype)


def backward(
    grad: Tensor, mean: Any, inverse: Tensor, saved: Tensor, shape: Any, eps: float, memory_efficient: bool = False
) -> Tensor:
    return _backward(grad, mean, inverse, saved, shape, (), eps, memory_efficient, True)[0]


def backward_affine(
    grad: Tensor,
    mean: Tensor | None,
    inverse: Tensor,
    saved: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor,
    eps: float,
    memory_efficient: bool = False,
) -> list[Tensor]:
    return _backward(grad, mean, inverse, saved, shape, (weight, bias), eps, memory_efficient, True)


def rms_backward(
    grad: Tensor, inverse: Tensor, saved: Tensor, shape: Sequence[int], eps: float, memory_efficient: bool = False
) -> Tensor:
    return _backward(grad, None, inverse, saved, shape, (), eps, memory_efficient, False)[0]


def rms_backward_affine(
    grad: Tensor, inverse: Tensor, saved: Tensor, shape: Any, weight: Tensor, eps: float, memory_efficient: bool = False
) -> list[Tensor]:
    return _backward(grad, None, inverse, saved, shape, (weight,), eps, memory_efficient, False)
