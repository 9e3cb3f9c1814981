"""Deformable DETR's multi-scale attention: each query sums a few points that it samples from every level."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from .common import gradients, native, require, require_shape, widened
from .portable import without_nan

# How many sampled values are held at once.
_CHUNK = 1 << 22


@native
def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, step: int
) -> Tensor:
    """`value` is (images, pixels, heads, channels), and `locations` (images, queries, heads, levels, points, x y)."""
    wide = widened(value)
    output = wide.new_zeros(len(value), locations.shape[1], value.shape[2] * value.shape[3])
    for level, pixels, size, queries in _pieces(value, shapes, starts, locations, weights):
        picked = (slice(None), queries, slice(None), level)
        output[:, queries] += _attend(size, wide[:, pixels], widened(locations[picked]), widened(weights[picked]))
    return output.to(value.dtype)


@native
def ms_deform_attn_backward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, grad_output: Tensor, step: int
) -> list[Tensor]:
    of_value, of_locations, of_weights = map(torch.zeros_like, (widened(value), locations, weights))
    for level, pixels, size, queries in _pieces(value, shapes, starts, locations, weights):
        picked = (slice(None), queries, slice(None), level)
        of_pixels, of_locations[picked], of_weights[picked] = gradients(
            functools.partial(_attend, size),
            (value[:, pixels], locations[picked], weights[picked]),
            grad_output[:, queries],
        )
        of_value[:, pixels] += of_pixels
    return [of_value.to(value.dtype), of_locations, of_weights]


def _pieces(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Iterator[tuple[int, slice, tuple[int, int], slice]]:
    """Each level, with its pixels and its size, for each chunk of the queries."""
    require(value.dim() == 4 and locations.dim() == 6, "value must have 4 dimensions, and the locations 6")
    images, _, heads, channels = value.shape
    queries, points = locations.shape[1], locations.shape[4]
    require_shape("the locations", locations, (images, queries, heads, len(shapes), points, 2))
    require_shape("the weights", weights, locations.shape[:5])
    step = max(_CHUNK // max(images * heads * channels * points, 1), 1)
    for level, ((height, width), start) in enumerate(zip(shapes.tolist(), starts.tolist())):
        require(start + height * width <= value.shape[1], f"level {level} ends past the last pixel of value")
        for first in range(0, queries if images else 0, step):
            yield level, slice(start, start + height * width), (height, width), slice(first, first + step)


def _attend(size: tuple[int, int], value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    planes = value.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, size)
    # The kernel reads nothing at a location that is not finite. grid_sample would answer NaN.
    grid = without_nan(2 * locations - 1, -3).clamp(-3, 3).transpose(1, 2).flatten(0, 1)
    samples = functional.grid_sample(planes, grid, align_corners=False)
    sums = (samples * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(3)
    return sums.reshape(len(value), -1, sums.shape[2]).transpose(1, 2)
