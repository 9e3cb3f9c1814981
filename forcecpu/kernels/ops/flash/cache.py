"""Attention over a cache of keys and values, which is updated in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..common import native, require
from .attention import Options, attend
from .rotary import rotated


@native
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    require((k is None) == (v is None), "k and v must be given together")
    require(k is None or cache_seqlens is not None, "new keys need cache_seqlens")
    require(k is not None or rotary_cos is None, "rotary_cos needs new keys")
    options = Options(0.0, softmax_scale, causal, window_size, softcap, return_softmax_lse)
    page = k_cache.shape[1]
    if block_table is None:
        # A plain cache is a paged one with a page for each sequence.
        block_table = (torch.arange(len(q)) if cache_batch_idx is None else cache_batch_idx)[:, None]
    room = page * block_table.shape[1]
    lengths = torch.as_tensor(room if cache_seqlens is None else cache_seqlens).long().expand(len(q))
    added = 0 if k is None else k.shape[1]
    require(bool((lengths + added <= room).all()), f"the cache has room for only {room} tokens")
    if k is not None and v is not None:
        positions = lengths[:, None] + torch.arange(added)
        if rotary_cos is not None and rotary_sin is not None:
            k = rotated(k, rotary_cos, rotary_sin, positions, rotary_interleaved)
            advances = causal or max(window_size) >= 0
            query_positions = lengths[:, None] + torch.arange(q.shape[1]) * advances
            q = rotated(q, rotary_cos, rotary_sin, query_positions, rotary_interleaved)
        places = (block_table.long().gather(1, positions // page), positions % page)
        k_cache[places], v_cache[places] = k, v
    results = []
    for index, (pages, length) in enumerate(zip(block_table.tolist(), (lengths + added).tolist())):
        span = slice(0 if cache_leftpad is None else int(cache_leftpad[index]), length)
        used = pages[: max(-(-length // page), 1)]
        keys, values = (t[used[0]] if len(used) == 1 else t[used].flatten(0, 1) for t in (k_cache, v_cache))
        slopes = alibi_slopes[index] if alibi_slopes is not None and alibi_slopes.dim() == 2 else alibi_slopes
        results.append(attend(q[index, None], keys[None, span], values[None, span], slopes, options))
    output, lse = map(torch.cat, zip(*results))
    return (output, lse) if return_softmax_lse else output
