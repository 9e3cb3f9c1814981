"""Non-maximum suppression. In maskrcnn-benchmark's, corners are inside the box and indices come back ascending."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from .common import native, require_shape, widened
from .portable import stable_order

_BLOCK = 192
_AT_ONCE = 512


@native
def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return best_first(boxes, scores, threshold, 1).sort().values


def best_first(boxes: Tensor, scores: Tensor, threshold: float, offset: int) -> Tensor:
    """The indices of the boxes that are kept, by falling score. `offset` is added to widths and heights."""
    if not boxes.numel():
        return torch.empty(0, dtype=torch.int64)
    require_shape("boxes", boxes, (len(boxes), 4))
    require_shape("scores", scores, (len(boxes),))
    waiting = stable_order(scores, descending=True)
    remaining = _columns(boxes.index_select(0, waiting), offset)
    kept = []
    # The best boxes left are settled among themselves, and then thin out the rest.
    while True:
        best, remaining = remaining[:, :_BLOCK], remaining[:, _BLOCK:]
        winners = _survivors(_overlaps(best, best).gt_(threshold).triu_(1))
        kept.append(waiting.index_select(0, winners))
        if len(waiting) <= _BLOCK:
            return torch.cat(kept)
        best = best.index_select(1, winners)
        clashes = torch.cat([_overlaps(best, part).gt_(threshold).sum(0) for part in remaining.split(_AT_ONCE, 1)])
        alive = clashes.logical_not().nonzero().view(-1)
        waiting, remaining = waiting[_BLOCK:].index_select(0, alive), remaining.index_select(1, alive)


def softly(
    boxes: Tensor, scores: Tensor, decay: Callable[[Tensor], Tensor], least: float, offset: int
) -> tuple[Tensor, Tensor]:
    """Soft NMS: each box taken scales the others' scores by `decay(overlap)`. Returns indices and final scores."""
    remaining, scores, waiting = _columns(boxes, offset), widened(scores), torch.arange(len(boxes))
    kept, finals = [], []
    while len(waiting):
        best = int(scores.argmax())
        kept.append(int(waiting[best]))
        finals.append(float(scores[best]))
        scores = scores * decay(_overlaps(remaining[:, best : best + 1], remaining)[0])
        stays = (scores < least).logical_not_()
        stays[best] = False
        alive = stays.nonzero().view(-1)
        remaining, scores, waiting = (each.index_select(-1, alive) for each in (remaining, scores, waiting))
    return waiting.new_tensor(kept), scores.new_tensor(finals)


def _columns(boxes: Tensor, offset: int) -> Tensor:
    lows, highs = widened(boxes).T.split(2)
    highs = highs + offset
    return torch.cat((lows, highs, (highs - lows).prod(0, keepdim=True)))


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
