"""Non-maximum suppression as in maskrcnn-benchmark: corners are inside the box, and indices come back ascending."""

from __future__ import annotations

import torch
from torch import Tensor

from .common import native, require_shape, widened
from .portable import stable_order

_BLOCK = 192
_AT_ONCE = 512


@native
def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    if not boxes.numel():
        return torch.empty(0, dtype=torch.int64)
    require_shape("boxes", boxes, (len(boxes), 4))
    require_shape("scores", scores, (len(boxes),))
    waiting = stable_order(scores, descending=True)
    lows, highs = widened(boxes).index_select(0, waiting).T.split(2)
    highs = highs + 1
    remaining = torch.cat((lows, highs, (highs - lows).prod(0, keepdim=True)))
    kept = []
    # The best boxes left are settled among themselves, and then thin out the rest.
    while True:
        best, remaining = remaining[:, :_BLOCK], remaining[:, _BLOCK:]
        winners = _survivors(_overlaps(best, best).gt_(threshold).triu_(1))
        kept.append(waiting.index_select(0, winners))
        if len(waiting) <= _BLOCK:
            return torch.cat(kept).sort().values
        best = best.index_select(1, winners)
        clashes = torch.cat([_overlaps(best, part).gt_(threshold).sum(0) for part in remaining.split(_AT_ONCE, 1)])
        alive = clashes.logical_not().nonzero().view(-1)
        waiting, remaining = waiting[_BLOCK:].index_select(0, alive), remaining.index_select(1, alive)


def _overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, between boxes given as columns of (x1, y1, x2, y2, area)."""
    first_low, first_high, first_area = first.unsqueeze(2).split_with_sizes((2, 2, 1))
    second_low, second_high, second_area = second.unsqueeze(1).split_with_sizes((2, 2, 1))
    width, height = torch.minimum(first_high, second_high).sub_(torch.maximum(first_low, second_low)).relu_().unbind()
    shared = width.mul_(height)
    return shared.div_(torch.add(first_area[0], second_area[0], out=height).sub_(shared))


def _survivors(suppresses: Tensor) -> Tensor:
    """Only a survivor suppresses. Each round settles at least one more box, and usually all within a few."""
    alive = suppresses.sum(0).eq_(0)
    while True:
        previous, alive = alive, (alive @ suppresses).eq_(0)
        if torch.equal(previous, alive):
            return alive.nonzero().view(-1)
