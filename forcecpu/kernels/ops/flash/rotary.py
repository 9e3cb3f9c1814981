"""The kernel beneath flash_attn's rotary embeddings."""

from __future__ import annotations

import torch
from torch import Tensor

from ..common import require, widened
from ..portable import lengths_of


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    offsets = torch.as_tensor(seqlen_offsets).long()
    if cu_seqlens is None:
        positions = offsets.reshape(-1, 1) + torch.arange(x.shape[1])
    else:
        bounds = cu_seqlens.long()
        shifts = (offsets - bounds[:-1]).repeat_interleave(lengths_of(bounds))
        positions = shifts + torch.arange(len(x))
    result = rotated(x, cos, -sin if conjugate else sin, positions, interleaved)
    if not inplace:
        return result
    # The kernel writes behind autograd's back, so it also accepts a view from unbind() or split().
    x.data.copy_(result.detach())
    return result if result.requires_grad else x


def rotated(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    """Turns pairs of the first features of (..., heads, features) by the angles of their tokens' positions."""
    turned = 2 * cos.shape[1]
    require(turned <= x.shape[-1], f"cannot rotate {turned} of {x.shape[-1]} features")
    require(bool((positions < len(cos)).all()), f"cos and sin cover only {len(cos)} positions")
    head = widened(x[..., :turned])
    cos, sin = (table.detach()[positions].unsqueeze(-2).to(head.dtype) for table in (cos, sin))
    first, second = (head[..., 0::2], head[..., 1::2]) if interleaved else head.chunk(2, -1)
    pairs = torch.stack((first * cos - second * sin, first * sin + second * cos), -1 if interleaved else -2)
    return torch.cat((pairs.flatten(-2).to(x.dtype), x[..., turned:]), -1)
