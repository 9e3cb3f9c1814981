"""The geometry of regions of interest: rows of (image, x1, y1, x2, y2), each divided into bins."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .common import require
from .portable import stable_order, without_nan


class Taps(NamedTuple):
    """The two pixels that each sample reads along one axis: (regions, bins, samples, 2)."""

    pixels: Tensor
    weights: Tensor


def images_of(rois: Tensor, images: int) -> Tensor:
    require(rois.dim() == 2 and rois.shape[1] == 5, f"rois must have the shape (K, 5), not {tuple(rois.shape)}")
    index = rois[:, 0].long()
    require(bool(((index >= 0) & (index < images)).all()), f"rois name an image outside the batch of {images}")
    return index


class Samples:
    """Where the bins are sampled. `y` and `x` are (regions, bins, samples), as long as the region with most needs."""

    def __init__(self, rois: Tensor, scale: float, least_side: float, bins: Sequence[int], sampling_ratio: int) -> None:
        corners = rois[:, [2, 1, 4, 3]] * scale
        starts = corners[:, :2]
        steps = without_nan(corners[:, 2:] - starts).clamp(min=least_side) / rois.new_tensor(bins)
        adaptive = sampling_ratio <= 0
        self.counts = steps.ceil().long().clamp(min=0) if adaptive else torch.full(steps.shape, sampling_ratio)
        self.y, self.x = map(_positions, starts.unbind(1), steps.unbind(1), self.counts.unbind(1), bins)

    def groups(self) -> Iterator[tuple[Tensor, int, int]]:
        """The regions that have the same numbers of samples down and across a bin, with those numbers."""
        kinds = self.counts[:, 0] * (1 << 31) + self.counts[:, 1]
        order = stable_order(kinds)
        kinds, sizes = kinds[order].unique_consecutive(return_counts=True)
        for kind, chosen in zip(kinds.tolist(), order.split(sizes.tolist())):
            yield chosen, *divmod(kind, 1 << 31)


def _positions(start: Tensor, step: Tensor, count: Tensor, bins: int) -> Tensor:
    start, step, count = (column.view(-1, 1, 1) for column in (start, step, count))
    within = torch.arange(0.5, max(int(count.max()), 1), dtype=step.dtype) * step / count.clamp(min=1)
    return start + torch.arange(bins, dtype=step.dtype)[:, None] * step + within


def is_outside(position: Tensor, size: int) -> Tensor:
    """Such a sample is zero. One that is less than a pixel outside takes the border's value."""
    return (position < -1) | (position > size)


def taps(position: Tensor, size: int) -> Taps:
    counts = ~is_outside(position, size)
    position = position.clamp(0, size - 1)
    low = without_nan(position).long()
    fraction = position - low
    pixels = torch.stack((low, (low + 1).clamp(max=size - 1)), -1)
    return Taps(pixels, torch.stack(((1 - fraction) * counts, fraction * counts), -1))


def rounded(values: Tensor) -> Tensor:
    """C's round(): halves go away from zero, where torch's go to the even number."""
    whole = values.trunc()
    return whole + ((values - whole) * 2).trunc()


def windows(origins: Tensor, y: Tensor, x: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Each bin's first pixel, height and width inside the map: (regions, bins down, bins across).

    `y` and `x` are (2, regions, bins): where bins start and end. `origins` is each bin's number for pixel (0, 0).
    """
    y, x = y.long().clamp(0, size[0])[..., None], x.long().clamp(0, size[1])[:, :, None]
    return torch.broadcast_tensors(origins + y[0] * size[1] + x[0], y[1] - y[0], x[1] - x[0])
