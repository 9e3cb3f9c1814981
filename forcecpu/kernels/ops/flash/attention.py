"""Attention itself, in memory that grows with the length and not with its square."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..common import require, require_shape, widened
from ..portable import without_autocast

_QUERIES_AT_ONCE = 512


class Options(NamedTuple):
    dropout: float
    scale: float | None
    causal: bool
    window: Sequence[int]
    softcap: float
    wants_lse: bool
    # Before release 2.1 the first query lined up with the first key; since then, the last with the last.
    top_left: bool = False


def attend(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, options: Options) -> tuple[Tensor, Tensor]:
    """The output, and the log of each softmax's denominator, (batch, heads, length), which is 0 unless wanted."""
    require(q.dim() == k.dim() == 4, "q, k and v must be (batch, length, heads, features)")
    require(q.dtype == k.dtype == v.dtype, f"q, k and v must have one dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    batch, queries, heads, features = q.shape
    keys, key_heads = k.shape[1:3]
    require_shape("k", k, (batch, keys, key_heads, features))
    require_shape("v", v, k.shape)
    require(heads % key_heads == 0, f"{key_heads} heads of k and v do not divide {heads} heads of q")
    dtype = q.dtype
    q, k, v = (widened(tensor).transpose(1, 2) for tensor in (q, k, v))
    if key_heads != heads:
        k, v = (tensor.repeat_interleave(heads // key_heads, 1) for tensor in (k, v))
    if options.scale is not None:
        q = q * (options.scale * features**0.5)
    shift = 0 if options.top_left else keys - queries
    unlimited = queries + keys
    left, right = (side if side >= 0 else unlimited for side in options.window)
    right = 0 if options.causal else right
    # Queries before `first` have no key to look at. Their output is zero.
    first = min(max(-shift - right, 0), queries) if keys else queries
    output = [q[:, :, :first] @ k[:, :, :0].transpose(2, 3) @ v[:, :, :0]]
    lse = [q.new_full((batch, heads, first), math.inf)]
    is_plain = slopes is None and left == unlimited and not _needs_scores(options)
    with without_autocast():
        if is_plain and first < queries and (right == unlimited or first + shift + right == 0):
            rest = q[:, :, first:]
            output.append(
                functional.scaled_dot_product_attention(
                    rest, k, v, dropout_p=options.dropout, is_causal=right < unlimited
                )
            )
            lse.append(q.new_zeros(rest.shape[:3]))
            first = queries
        for start in range(first, queries, _QUERIES_AT_ONCE):
            stop = min(start + _QUERIES_AT_ONCE, queries)
            seen = slice(max(start + shift - left, 0), min(stop + shift + right, keys))
            ahead = torch.arange(seen.start, seen.stop) - torch.arange(start + shift, stop + shift)[:, None]
            bias = q.new_zeros(ahead.shape) if slopes is None else -slopes.to(q.dtype)[..., None, None] * ahead.abs()
            bias = bias.masked_fill((ahead < -left) | (ahead > right), -math.inf)
            block = _biased(q[:, :, start:stop], k[:, :, seen], v[:, :, seen], bias, options)
            output.append(block[0])
            lse.append(block[1])
    joined = torch.cat([part.transpose(1, 2).to(dtype) for part in output], 1)
    return joined.contiguous(), torch.cat(lse, 2).float()


def _needs_scores(options: Options) -> bool:
    return options.softcap > 0 or options.wants_lse or not hasattr(functional, "scaled_dot_product_attention")


def _biased(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    if not _needs_scores(options):
        mask = bias.expand(*q.shape[:2], -1, -1)
        return functional.scaled_dot_product_attention(q, k, v, mask, options.dropout), q.new_zeros(q.shape[:3])
    scores = q @ k.transpose(2, 3) * q.shape[3] ** -0.5
    if options.softcap > 0:
        scores = options.softcap * torch.tanh(scores / options.softcap)
    scores = scores + bias
    return functional.dropout(scores.softmax(3), options.dropout) @ v, scores.detach().logsumexp(3)
