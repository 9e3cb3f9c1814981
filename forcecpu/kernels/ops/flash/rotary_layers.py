"""What programs import from flash_attn.layers.rotary."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...kernel import Kernel

__all__ = [
    "RotaryEmbedding",
    "apply_rotary",
    "apply_rotary_emb",
    "apply_rotary_emb_func",
    "apply_rotary_emb_kv_",
    "apply_rotary_emb_qkv_",
]

apply_rotary = Kernel("flash_attn.ops.triton.rotary", "apply_rotary", "flash.rotary:apply_rotary")


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    return apply_rotary(x, cos, sin, seqlen_offsets, cu_seqlens, max_seqlen, interleaved, inplace)


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """`qkv` is (batch, length, 3, heads, features), or has all heads in one dimension if `num_heads_q` is given."""
    if num_heads_q is None or qkv.dim() == 5:
        (q, k, v), join = qkv.unbind(2), torch.stack
    else:
        key_heads = (qkv.shape[2] - num_heads_q) // 2
        (q, k, v), join = qkv.split((num_heads_q, key_heads, key_heads), 2), torch.cat
    q = apply_rotary_emb(q, cos, sin, interleaved, True, seqlen_offsets)
    k = apply_rotary_emb(
        k, cos if cos_k is None else cos_k, sin if sin_k is None else sin_k, interleaved, True, seqlen_offsets
    )
    return join((q, k, v), 2) if q.requires_grad else qkv


def apply_rotary_emb_kv_(
    kv: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False, seqlen_offsets: int | Tensor = 0
) -> Tensor:
    k = apply_rotary_emb(kv[:, :, 0], cos, sin, interleaved, True, seqlen_offsets)
    return torch.stack((k, kv[:, :, 1]), 2) if k.requires_grad else kv


class RotaryEmbedding(torch.nn.Module):
    """With `scale_base` it is xPos: queries and keys are also scaled, in opposite directions, by position."""

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: Any = None,
        pos_idx_in_fp32: bool = True,
    ) -> None:
        super().__init__()
        self.dim, self.base, self.interleaved, self.scale_base = dim, float(base), interleaved, scale_base
        self.pos_idx_in_fp32 = pos_idx_in_fp32
        self.register_buffer("inv_freq", self._compute_inv_freq(), persistent=False)
        decay = (torch.arange(0, dim, 2, dtype=torch.float32) / dim + 0.4) / 1.4
        self.register_buffer("scale", None if scale_base is None else decay, persistent=False)
        # Subclasses and callers use these private names too.
        self._seq_len_cached = 0
        self._cos_cached: Any = None
        self._sin_cached: Any = None
        self._cos_k_cached: Any = None
        self._sin_k_cached: Any = None

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Any:
        needed = qkv.shape[1] + int(torch.as_tensor(seqlen_offset).max())
        self._update_cos_sin_cache(needed if max_seqlen is None else max_seqlen, dtype=qkv.dtype)
        for_q = (self._cos_cached, self._sin_cached)
        for_k = for_q if self.scale is None else (self._cos_k_cached, self._sin_k_cached)
        if kv is None:
            return apply_rotary_emb_qkv_(qkv, *for_q, *for_k, self.interleaved, seqlen_offset, num_heads_q)
        q = apply_rotary_emb(qkv, *for_q, self.interleaved, True, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, *for_k, self.interleaved, seqlen_offset)

    def _compute_inv_freq(self, device: Any = None) -> Tensor:
        return 1 / self.base ** (torch.arange(0, self.dim, 2, dtype=torch.float32) / self.dim)

    def _update_cos_sin_cache(self, seqlen: int, device: Any = None, dtype: Any = None) -> None:
        if self._cos_cached is not None and seqlen <= self._seq_len_cached and dtype == self._cos_cached.dtype:
            return
        self._seq_len_cached = seqlen
        frequencies = self.inv_freq
        if self.pos_idx_in_fp32 and frequencies.dtype != torch.float32:
            frequencies = self._compute_inv_freq()
        positions = torch.arange(seqlen).to(frequencies.dtype)[:, None]
        angles = positions * frequencies
        gain = 1 if self.scale is None else self.scale ** ((positions - seqlen // 2) / self.scale_base)
        self._cos_cached, self._sin_cached = (angles.cos() * gain).to(dtype), (angles.sin() * gain).to(dtype)
        if self.scale is not None:
            self._cos_k_cached, self._sin_k_cached = (angles.cos() / gain).to(dtype), (angles.sin() / gain).to(dtype)
