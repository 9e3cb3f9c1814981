"""Position-sensitive pooling as in the PSROIAlign package. Results go into the buffers passed.

Its align takes the maximum of a bin's samples, where torchvision's takes the mean and shifts by half a pixel.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from . import regions
from .common import first_maxima, native, require, widened
from .portable import quotient, unflatten

_LEAST_SIDE = 0.1


@native
def ps_roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, argmax: Tensor, scale: float, group_size: int, sampling_ratio: int
) -> int:
    if not output.numel():
        return 1
    outputs, *bins = output.shape[1:]
    maps = _maps(features, outputs, group_size).transpose(1, 2)
    if bins != [group_size, group_size]:
        maps = maps[:, _cells(bins, group_size).flatten()]
    images = regions.images_of(rois, len(features))
    positions = regions.Samples(rois.to(maps.dtype), scale, _LEAST_SIDE, bins, sampling_ratio)
    for chosen, down, across in positions.groups():
        own_images, order = images[chosen].sort()
        chosen = chosen[order]
        y = _normalised(positions.y[chosen, :, :down], maps.shape[3])
        x = _normalised(positions.x[chosen, :, :across], maps.shape[4])
        points = torch.stack(torch.broadcast_tensors(x[None, :, None], y[:, None, :, None]), -1)
        # (bins, a bin's samples, regions, x and y)
        grid = points.flatten(2, 3).flatten(0, 1)
        present, counts = own_images.unique_consecutive(return_counts=True)
        samples = [
            functional.grid_sample(maps[image], part, align_corners=False)
            for image, part in zip(present.tolist(), grid.split(counts.tolist(), 2))
        ]
        for buffer, result in zip((output, argmax), first_maxima(torch.cat(samples, 3).flatten(0, 1))):
            by_region = result.to(buffer.dtype).view(*bins, outputs, -1).permute(3, 2, 0, 1)
            buffer[chosen] = by_region
    return 1


@native
def ps_roi_align_backward(
    grad: Tensor,
    argmax: Tensor,
    rois: Tensor,
    grad_features: Tensor,
    scale: float,
    group_size: int,
    sampling_ratio: int,
) -> int:
    if not grad.numel():
        return 1
    grad = widened(grad)
    bins, (channels, *size) = grad.shape[2:], grad_features.shape[1:]
    images = regions.images_of(rois, len(grad_features))[:, None, None, None]
    origins = (images * channels + _channels(grad.shape[1], _cells(bins, group_size), group_size)) * size[0] * size[1]
    sums = grad.new_zeros(grad_features.numel())
    samples = regions.Samples(rois.to(grad.dtype), scale, _LEAST_SIDE, bins, sampling_ratio)
    y, x = regions.taps(samples.y, size[0]), regions.taps(samples.x, size[1])
    best, across = argmax.long(), samples.counts[:, 1, None, None, None]
    down = quotient(best, across)
    # Each result's own sample, among its axis's taps.
    in_y = (down + _first_samples(y)[:, None, :, None]).flatten()
    in_x = (best - down * across + _first_samples(x)[:, None, None, :]).flatten()
    columns = [[part[..., side].flatten().index_select(0, in_x) for part in x] for side in (0, 1)]
    for side in (0, 1):
        line, weight = (part[..., side].flatten().index_select(0, in_y) for part in y)
        line, share = line * size[1] + origins.flatten(), grad.flatten() * weight
        for column, column_weight in columns:
            sums.scatter_add_(0, line + column, share * column_weight)
    grad_features += sums.view(grad_features.shape)
    return 1


@native
def ps_roi_pool_forward(
    height: int,
    width: int,
    scale: float,
    group_size: int,
    outputs: int,
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    mapping: Tensor,
) -> int:
    if not output.numel():
        return 1
    require(max(height, width) <= group_size, f"{height} x {width} bins do not fit a group size of {group_size}")
    maps = _maps(features, outputs, group_size)
    cells = torch.arange(height)[:, None] * group_size + torch.arange(width)
    origins = (regions.images_of(rois, len(maps))[:, None, None] * group_size**2 + cells) * maps[0, 0, 0].numel()
    rows, sizes = _pixels(rois.to(maps.dtype), origins, scale, features.shape[2:])
    table = torch.stack(maps.unbind(1), -1).view(-1, outputs)
    means = functional.embedding_bag(rows, table, sizes.cumsum(0) - sizes, mode="sum") / sizes.clamp(min=1)[:, None]
    output.copy_(means.view(-1, height, width, outputs).permute(0, 3, 1, 2))
    mapping.copy_(_channels(outputs, cells, group_size))
    return 1


@native
def ps_roi_pool_backward(
    height: int,
    width: int,
    scale: float,
    outputs: int,
    grad: Tensor,
    rois: Tensor,
    grad_features: Tensor,
    mapping: Tensor,
) -> int:
    if not grad.numel():
        return 1
    grad = widened(grad)
    images, channels, *size = grad_features.shape
    area = size[0] * size[1]
    # Every output has the same bins, a fixed number of channels on.
    origins = (regions.images_of(rois, images)[:, None, None] * channels + mapping[0, 0].long()) * area
    pixels, sizes = _pixels(rois.to(grad.dtype), origins, scale, size)
    owners = _owners(sizes)
    sums = grad.new_zeros(grad_features.numel())
    for channel, shares in zip(mapping[0, :, 0, 0].tolist(), grad.transpose(0, 1).flatten(1) / sizes):
        sums[channel * area :].scatter_add_(0, pixels, shares.index_select(0, owners))
    grad_features += sums.view(grad_features.shape)
    return 1


def _maps(features: Tensor, outputs: int, group_size: int) -> Tensor:
    """(images, outputs, cells, height, width)"""
    needed = outputs * group_size**2
    require(features.dim() == 4 and features.shape[1] >= needed, f"features must be (N, {needed}, H, W)")
    return unflatten(widened(features[:, :needed]), 1, (outputs, needed // outputs))


def _normalised(position: Tensor, size: int) -> Tensor:
    """For grid_sample, with the regions last. Samples outside the map are sent far into its padding of zeros."""
    inside = (position.clamp(0, size - 1) + 0.5) * (2 / size) - 1
    return inside.masked_fill_(regions.is_outside(position, size), -4).permute(1, 2, 0).contiguous()


def _cells(bins: Sequence[int], group_size: int) -> Tensor:
    down, across = (torch.tensor([index * group_size // count for index in range(count)]) for count in bins)
    return down[:, None] * group_size + across


def _channels(outputs: int, cells: Tensor, group_size: int) -> Tensor:
    return torch.arange(outputs)[:, None, None] * group_size**2 + cells


def _first_samples(taps: regions.Taps) -> Tensor:
    count, bins, samples, _ = taps.pixels.shape
    return torch.arange(count * bins).view(count, bins) * samples


def _pixels(rois: Tensor, origins: Tensor, scale: float, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The pixels of one bin after another, and how many each bin has."""
    x1, y1, x2, y2 = regions.rounded(rois[:, 1:]).unbind(1)
    edges = []
    for first, last, bins in ((y1, y2, origins.shape[1]), (x1, x2, origins.shape[2])):
        start = first[:, None] * scale
        step = ((last[:, None] + 1) * scale - start).clamp(min=_LEAST_SIDE) / bins
        cuts = torch.arange(bins + 1, dtype=rois.dtype) * step + start
        edges.append(torch.stack((cuts[:, :-1].floor(), cuts[:, 1:].ceil())))
    corners, heights, widths = (part.flatten() for part in regions.windows(origins, edges[0], edges[1], size))
    lines, bins = _runs(corners, heights, size[1])
    return _runs(lines, widths.index_select(0, bins), 1)[0], heights * widths


def _runs(starts: Tensor, lengths: Tensor, step: int) -> tuple[Tensor, Tensor]:
    """Joins `start, start + step, ...` of each length, and says which run each number is from."""
    owners = _owners(lengths)
    shifts = (starts - (lengths.cumsum(0) - lengths) * step).index_select(0, owners)
    return shifts.add_(torch.arange(len(shifts)), alpha=step), owners


def _owners(lengths: Tensor) -> Tensor:
    """`repeat_interleave(lengths)`, which is slow for many short runs."""
    return torch.bincount(lengths.cumsum(0))[:-1].cumsum(0)
