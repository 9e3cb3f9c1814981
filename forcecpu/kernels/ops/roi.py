"""RoIAlign and RoIPool as in maskrcnn-benchmark: a least side of one pixel, and no shift.

With `aligned`, as in detectron2 and mmcv, regions move by half a pixel and have no least side.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from . import regions
from .common import first_maxima, gather_sums, native, require, require_shape, scatter_sums, widened
from .portable import quotient, without_nan

# How many results are held at once, so that they are still in the cache when they are transposed.
_CHUNK = 1 << 18


@native
def roi_align_forward(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, sampling: int, aligned: bool = False
) -> Tensor:
    output = _output(input, rois, height, width)
    if output.numel():
        features = widened(input)
        rois = rois.to(features.dtype)
        chosen, rows, weights, sizes = _bins(rois, input.shape, scale, (height, width), sampling, aligned)
        table, rows = _table(features, rows)
        for part, bins, entries in _chunks(output, sizes):
            sums = gather_sums(table, rows[entries], weights[entries], sizes[bins])
            output[chosen[part]] = _channels_first(sums, output).to(output.dtype)
    return output


@native
def roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    scale: float,
    height: int,
    width: int,
    images: int,
    channels: int,
    input_height: int,
    input_width: int,
    sampling: int,
    aligned: bool = False,
) -> Tensor:
    shape = (images, channels, input_height, input_width)
    require_shape("grad", grad, (len(rois), channels, height, width))
    grad_input = grad.new_zeros(shape)
    if grad.numel():
        by_bin = widened(grad).permute(0, 2, 3, 1)
        chosen, rows, weights, sizes = _bins(rois.to(by_bin.dtype), shape, scale, (height, width), sampling, aligned)
        used, rows = _renumbered(rows, images * input_height * input_width)
        sums = scatter_sums(by_bin.index_select(0, chosen).flatten(0, 2), rows, weights, sizes, len(used))
        area = input_height * input_width
        grad_input.view(images, channels, area)[used // area, :, used % area] = sums.to(grad.dtype)
    return grad_input


@native
def roi_pool_forward(input: Tensor, rois: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, Tensor]:
    output = _output(input, rois, height, width)
    argmax = torch.empty(output.shape, dtype=torch.int32)
    if not output.numel():
        return output, argmax
    features = widened(input)
    images, channels, *size = input.shape
    origins = regions.images_of(rois, images)[:, None, None] * size[0] * size[1]
    x1, y1, x2, y2 = regions.rounded(rois[:, 1:].to(features.dtype) * scale).unbind(1)
    windows = regions.windows(origins, _edges(y1, y2, height), _edges(x1, x2, width), input.shape[2:])
    first, heights, widths = (part.reshape(len(rois), -1, 1) for part in windows)
    counts = heights * widths
    is_empty = counts == 0
    first, widths, last = first.masked_fill(is_empty, 0), widths.clamp(min=1), (counts - 1).clamp(min=0)
    batches = []
    for chosen, longest in _of_like_size(last.amax((1, 2)) + 1, output[0].numel()):
        # Smaller bins repeat their last pixel, which changes neither the maximum nor its first place.
        steps, across = torch.minimum(torch.arange(longest), last[chosen]), widths[chosen]
        lines = quotient(steps, across)
        batches.append((chosen, lines.mul_(size[1] - across).add_(steps).add_(first[chosen])))
    table, all_rows = _table(features, torch.cat([pixels.flatten() for _, pixels in batches]))
    # The kernel's comparison passes over NaN.
    lowest = torch.finfo(table.dtype).min
    table = without_nan(table, lowest).clamp_(min=lowest)
    for (chosen, pixels), rows in zip(batches, all_rows.split([pixels.numel() for _, pixels in batches])):
        maxima, indices = first_maxima(table.index_select(0, rows).view(-1, pixels.shape[2], channels))
        empty = is_empty[chosen]
        places = (pixels - origins[chosen]).int().masked_fill_(empty, -1).flatten(0, 1).gather(1, indices)
        maxima.index_fill_(0, empty.flatten().nonzero()[:, 0], 0)
        output[chosen] = _channels_first(maxima.to(output.dtype), output)
        argmax[chosen] = _channels_first(places, output)
    return output, argmax


@native
def roi_pool_backward(
    grad: Tensor,
    input: Tensor,
    rois: Tensor,
    argmax: Tensor,
    scale: float,
    height: int,
    width: int,
    images: int,
    channels: int,
    input_height: int,
    input_width: int,
) -> Tensor:
    require_shape("grad", grad, (len(rois), channels, height, width))
    values = widened(grad).flatten(2)
    # Each plane has a spare first place, for the empty bins' -1.
    sums = values.new_zeros(images, channels, 1 + input_height * input_width)
    if grad.numel():
        planes = regions.images_of(rois, images)[:, None, None] * channels + torch.arange(channels)[:, None]
        step = max(_CHUNK // values[0].numel(), 1)
        for firsts, places, part in zip(
            *(t.split(step) for t in (planes * sums.shape[2] + 1, argmax.flatten(2), values))
        ):
            sums.view(-1).scatter_add_(0, places.long().add_(firsts).flatten(), part.flatten())
    return sums[:, :, 1:].reshape(images, channels, input_height, input_width).to(grad.dtype).contiguous()


def _output(input: Tensor, rois: Tensor, height: int, width: int) -> Tensor:
    require(input.dim() == 4, f"input must have 4 dimensions, not {input.dim()}")
    return input.new_empty(len(rois), input.shape[1], height, width)


def _bins(
    rois: Tensor, shape: tuple[int, ...], scale: float, bins: tuple[int, int], sampling: int, aligned: bool
) -> tuple[Tensor, ...]:
    """An order of the regions, and in that order the pixels, weights and number of pixels of each bin's mean."""
    images, _, height, width = shape
    first_lines = regions.images_of(rois, images)[:, None, None] * height
    if aligned:
        samples = regions.Samples(rois * scale - 0.5, 1, -math.inf, bins, sampling)
    else:
        samples = regions.Samples(rois, scale, 1, bins, sampling)
    y, x = regions.taps(samples.y, height), regions.taps(samples.x, width)
    lines = ((y.pixels.flatten(2) + first_lines) * width)[:, :, None, :, None]
    vertical = (y.weights.flatten(2) / samples.counts.prod(1).clamp(min=1)[:, None, None])[:, :, None, :, None]
    columns, horizontal = (part.flatten(2)[:, None, :, None, :] for part in x)
    parts = []
    for chosen, down, across in samples.groups():
        line, share = (part.narrow(3, 0, 2 * down).index_select(0, chosen) for part in (lines, vertical))
        column, weight = (part.narrow(4, 0, 2 * across).index_select(0, chosen) for part in (columns, horizontal))
        sizes = chosen.new_full((len(chosen) * bins[0] * bins[1],), 4 * down * across)
        parts.append((chosen, (line + column).flatten(), (share * weight).flatten(), sizes))
    return parts[0] if len(parts) == 1 else tuple(map(torch.cat, zip(*parts)))


def _edges(first: Tensor, last: Tensor, bins: int) -> Tensor:
    cuts = torch.arange(bins + 1, dtype=first.dtype) * ((last - first + 1).clamp(min=1) / bins)[:, None]
    return torch.stack((cuts[:, :-1].floor(), cuts[:, 1:].ceil())) + first[:, None]


def _of_like_size(counts: Tensor, results: int) -> Iterator[tuple[Tensor, int]]:
    """Batches of regions, from the pixels in each one's largest bin, with the most that any in the batch has."""
    counts, order = counts.sort(descending=True)
    start = 0
    while start < len(order):
        longest = int(counts[start])
        stop = start + max(2 * _CHUNK // (longest * results), 1)
        yield order[start:stop], longest
        start = stop


def _table(features: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The channels of the pixels that are read, one pixel to a row, and the row of each of `pixels`."""
    images, _, height, width = features.shape
    used, rows = _renumbered(pixels, images * height * width)
    return features.flatten(2)[used // (height * width), :, used % (height * width)].contiguous(), rows


def _renumbered(pixels: Tensor, total: int) -> tuple[Tensor, Tensor]:
    is_used = torch.zeros(total, dtype=torch.bool).index_fill_(0, pixels, True)
    return is_used.nonzero()[:, 0], (is_used.cumsum(0) - 1).index_select(0, pixels)


def _chunks(output: Tensor, sizes: Tensor) -> Iterator[tuple[slice, slice, slice]]:
    """Matching slices of the regions, of their bins, and of the bins' pixels."""
    count, per_region = len(output), output.shape[2] * output.shape[3]
    ends = [0, *sizes.view(count, per_region).sum(1).cumsum(0).tolist()]
    step = max(_CHUNK // output[0].numel(), 1)
    for start in range(0, count, step):
        stop = min(start + step, count)
        yield slice(start, stop), slice(start * per_region, stop * per_region), slice(ends[start], ends[stop])


def _channels_first(by_bin: Tensor, output: Tensor) -> Tensor:
    return by_bin.view(-1, *output.shape[2:], output.shape[1]).permute(0, 3, 1, 2)
