"""Stand-ins for two operators on class scores that Paddle has for the GPU alone: a margin loss and a sampler."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.nn import functional

from ....accounting import errors
from ....patching.patches import Patches
from ..compat import ops
from ..core.stubs import EagerStubs, without_autocast
from ..precision import half


def install(patches: Patches) -> None:
    EagerStubs(patches, ops, "gpu").kernels(
        margin_cross_entropy=without_autocast(_margin_cross_entropy), top_p_sampling=without_autocast(_top_p_sampling)
    )


def _margin_cross_entropy(logits: Any, label: Any, *options: Any) -> tuple[Any, Any]:
    ranks, angle_factor, angle_margin, cosine_margin, scale = options[-5:]
    if ranks > 1:
        raise errors.unsupported("margin_cross_entropy with its classes split between ranks", "Pass group=False.")
    cosines = logits.astype("float32") if half.holds_half(logits) else logits
    label = label.reshape([-1, 1]).astype("int64")
    target = moved = paddle.take_along_axis(cosines, label, 1)
    if angle_factor != 1 or angle_margin != 0:
        moved = paddle.cos(angle_factor * paddle.acos(target) + angle_margin)
    chosen = functional.one_hot(label.flatten(), logits.shape[1]).astype(cosines.dtype)
    scores = scale * (cosines + chosen * (moved - cosine_margin - target))
    total = paddle.logsumexp(scores, 1, keepdim=True)
    loss = total - scale * (moved - cosine_margin)
    return paddle.exp(scores - total).astype(logits.dtype), loss.astype(logits.dtype)


def _top_p_sampling(probabilities: Any, top_p: Any, threshold: Any, *options: Any) -> tuple[Any, ...]:
    is_paddle_3 = len(options) == 4
    row_seeds, seed, top_k, mode = options if is_paddle_3 else (None, *options, 0, "truncated")
    if threshold is not None or mode != "truncated" or row_seeds is not None or seed not in (None, -1):
        hint = "Leave out its threshold, mode and seeds, and call paddle.seed()."
        raise errors.unsupported("top_p_sampling with these options", hint)
    ordered, ids = paddle.topk(probabilities.astype("float32"), probabilities.shape[-1])
    # The kernel draws a point below p and takes the class that it falls in, so the last class counts only in part.
    point = paddle.rand([len(ordered), 1]) * top_p.reshape([-1, 1]).astype("float32")
    place = (ordered.cumsum(-1) < point).astype("int64").sum(-1, keepdim=True).clip(max=ordered.shape[-1] - 1)
    ordered = ordered.astype(probabilities.dtype)
    drawn = (paddle.take_along_axis(ordered, place, 1), paddle.take_along_axis(ids, place, 1))
    return (*drawn, ordered[:, :top_k], ids[:, :top_k]) if is_paddle_3 else drawn
