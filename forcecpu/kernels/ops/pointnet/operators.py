"""The operators of pointnet2_ops. Points are (batch, points, 3), features (batch, channels, points)."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..common import native, require, widened

# How many distances are held at once.
_CHUNK = 1 << 18
_PADDING = 1e-3


@native
def furthest_point_sampling(points: Tensor, count: int) -> Tensor:
    """This kernel takes points near the origin for padding, and chooses none of them after the first."""
    _check(points)
    nearest = widened(points).new_full(points.shape[:2], 1e10)
    return furthest(points, count, nearest.masked_fill_(widened(points).pow(2).sum(2) <= _PADDING, -1), 512)


def furthest(points: Tensor, count: int, nearest: Tensor, most_threads: int) -> Tensor:
    """Starts from point 0. `nearest` holds each point's squared distance from those chosen, and is kept up to date."""
    order = _order_of_ties(points.shape[1], most_threads)
    axes, distances = widened(points)[:, order].transpose(1, 2).contiguous(), nearest[:, order]
    chosen, differences = [order.new_zeros(len(points))], torch.empty_like(axes)
    for _ in range(count - 1):
        torch.sub(axes, axes.gather(2, chosen[-1].view(-1, 1, 1).expand(-1, 3, 1)), out=differences)
        torch.min(distances, differences.mul_(differences).sum(1), out=distances)
        chosen.append(distances.max(1).indices)
    nearest[:, order] = distances
    return order[torch.stack(chosen, 1)[:, :count]].int()


def _order_of_ties(points: int, most_threads: int) -> Tensor:
    """Threads take the points in turn and then pair off by halves, so a thread's rank is its number's bits reversed."""
    bits, index = min(points, most_threads).bit_length() - 1, torch.arange(points)
    rank = sum(((index >> bit) & 1) << (bits - 1 - bit) for bit in range(bits))
    return (rank * points + index).argsort()


@native
def ball_query(centres: Tensor, points: Tensor, radius: float, count: int) -> Tensor:
    """The first `count` points inside each ball. The first of them fills the places left, or 0 if there is none."""
    result = torch.zeros(*centres.shape[:2], count, dtype=torch.int32)
    wanted = torch.arange(1, count + 1, dtype=torch.int32)
    limit = float(widened(points).new_tensor(radius) ** 2)
    for place, distances in _distances(centres, points):
        seen = (distances < limit).cumsum(1, dtype=torch.int32)
        found = torch.searchsorted(seen, wanted.expand(len(seen), -1).contiguous())
        result[place] = torch.where(found < points.shape[1], found, found[:, :1] % points.shape[1])
    return result


@native
def three_nn(unknown: Tensor, known: Tensor) -> list[Tensor]:
    """The squared distances of the three nearest known points, and their indices. Of equals, the first wins."""
    squares = unknown.new_full((*unknown.shape[:2], 3), math.inf)
    indices, count = torch.zeros(squares.shape, dtype=torch.int32), min(known.shape[1], 3)
    for place, distances in _distances(unknown, known):
        least, index = distances.topk(min(known.shape[1], 4), largest=False)
        # topk puts equals in any order, so those rows are searched again.
        tied = (least[:, 1:] == least[:, :-1]).any(1).nonzero().view(-1)
        rows = distances[tied]
        for rank in range(count if len(tied) else 0):
            index[tied, rank] = first = rows.min(1).indices
            rows.scatter_(1, first[:, None], math.inf)
        squares[place][:, :count], indices[place][:, :count] = least[:, :count], index[:, :count]
    return [squares, indices]


def _distances(centres: Tensor, points: Tensor) -> Iterator[tuple[tuple[int, slice], Tensor]]:
    """Squared, for a chunk of one cloud's centres. A matrix product would round differently at a ball's edge."""
    _check(points)
    require(centres.dim() == 3 and centres.shape[::2] == points.shape[::2], "the two sets of points do not match")
    step = max(_CHUNK // points.shape[1], 1)
    for cloud, axes in enumerate(widened(points).transpose(1, 2).contiguous()):
        for start in range(0, centres.shape[1], step):
            x, y, z = (some[:, None] - axis for some, axis in zip(centres[cloud, start : start + step].T, axes))
            yield (cloud, slice(start, start + step)), x.mul_(x).addcmul_(y, y).addcmul_(z, z)


def _check(points: Tensor) -> None:
    is_cloud = points.dim() == 3 and points.shape[2] == 3 and points.shape[1] > 0
    require(is_cloud, f"points must have the shape (batch, points, 3), not {tuple(points.shape)}")


def gathered(features: Tensor, indices: Tensor) -> Tensor:
    """(batch, channels, *indices.shape[1:]), with a gradient."""
    return features.gather(2, _for_each_channel(indices, features)).view(*features.shape[:2], *indices.shape[1:])


def interpolated(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    first, second, third = (gathered(features, indices[..., k]) * weights[:, None, :, k].detach() for k in range(3))
    return (first + second + third).to(features.dtype)


@native
def gather_points_grad(grad: Tensor, indices: Tensor, points: int) -> Tensor:
    sums = widened(grad).new_zeros(*grad.shape[:2], points)
    return sums.scatter_add_(2, _for_each_channel(indices, grad), widened(grad).flatten(2)).to(grad.dtype)


@native
def three_interpolate_grad(grad: Tensor, indices: Tensor, weights: Tensor, points: int) -> Tensor:
    return gather_points_grad(grad[..., None] * weights[:, None], indices, points)


def _for_each_channel(indices: Tensor, features: Tensor) -> Tensor:
    require(len(indices) == len(features), "the indices and the features have different batch sizes")
    return indices.long().flatten(1)[:, None].expand(-1, features.shape[1], -1)


gather_points = group_points = native(gathered)
group_points_grad = gather_points_grad
three_interpolate = native(interpolated)
