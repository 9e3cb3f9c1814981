"""The operators of an installed xformers that refuse CPU tensors. Its own mask classes say what they mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .common import widened
from .portable import without_autocast


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """The inputs are (batch, length, features), with any heads, or groups and heads, before the features."""
    _check(query, key, value)
    q, k, v = (widened(tensor).movedim(1, -2) for tensor in (query, key, value))
    if scale is not None:
        q = q * (scale * q.shape[-1] ** 0.5)
    with without_autocast():
        if any(kind.__name__ == "BlockDiagonalMask" for kind in type(attn_bias).__mro__):
            output = _attend_in_blocks(q, k, v, attn_bias, p)
        elif type(attn_bias).__name__ == "LowerTriangularMask" and _has_fused_attention():
            output = _attend(q, k, v, None, p, is_causal=True)
        elif hasattr(attn_bias, "materialize"):
            output = _attend(q, k, v, attn_bias.materialize((q.shape[-2], k.shape[-2]), dtype=q.dtype), p)
        else:
            output = _attend(q, k, v, attn_bias, p)
    return output.movedim(-2, 1).to(output_dtype or query.dtype).contiguous()


def memory_efficient_attention_forward(*args: Any, **kwargs: Any) -> Tensor:
    with torch.no_grad():
        return memory_efficient_attention(*args, **kwargs)


def scaled_index_add(
    input: Tensor, index: Tensor, source: Tensor, scaling: Tensor | None = None, alpha: float = 1.0
) -> Tensor:
    scaled = widened(source) if scaling is None else widened(source) * widened(scaling)
    rows = index.long()
    return input.index_copy_(0, rows, (widened(input[rows]) + alpha * scaled).to(input.dtype))


def index_select_cat(sources: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    if len(sources) != len(indices):
        raise ValueError(f"there are {len(sources)} sources but {len(indices)} indices")
    return torch.cat([source.index_select(0, index).reshape(-1) for source, index in zip(sources, indices)])


def _check(query: Tensor, key: Tensor, value: Tensor) -> None:
    """xformers refuses these with ValueError, where torch would broadcast or promote."""
    if not query.dtype == key.dtype == value.dtype:
        raise ValueError(f"query, key and value must have one dtype, not {query.dtype}, {key.dtype} and {value.dtype}")
    alike = len(query) == len(key) and query.shape[2:] == key.shape[2:] and key.shape[:-1] == value.shape[:-1]
    if query.dim() not in (3, 4, 5) or not alike:
        raise ValueError(f"query, key and value do not fit: {query.shape}, {key.shape} and {value.shape}")


def _attend_in_blocks(q: Tensor, k: Tensor, v: Tensor, mask: Any, dropout: float) -> Tensor:
    """The whole mask would take the square of the whole batch's length."""
    blocks = [(slice(*a), slice(*b)) for a, b in zip(mask.q_seqinfo.intervals(), mask.k_seqinfo.intervals())]
    if len(q) != 1 or (blocks[-1][0].stop, blocks[-1][1].stop) != (q.shape[-2], k.shape[-2]):
        raise ValueError("a block-diagonal mask needs a batch of 1, as long as its sequences together")
    outputs = []
    for queries, keys in blocks:
        bias = mask._create_block_mask((queries.stop - queries.start, keys.stop - keys.start), dtype=q.dtype)
        outputs.append(_attend(q[..., queries, :], k[..., keys, :], v[..., keys, :], bias, dropout))
    return torch.cat(outputs, -2)


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, dropout: float, is_causal: bool = False) -> Tensor:
    if bias is not None:
        bias = bias.to(q.dtype).expand(*q.shape[:-1], k.shape[-2])
    if _has_fused_attention():
        # Only with four dimensions does torch avoid holding every score.
        inputs = [None if tensor is None else tensor[:, None].flatten(1, -3) for tensor in (q, k, v, bias)]
        output = functional.scaled_dot_product_attention(*inputs, dropout, is_causal)
        return output.reshape(*q.shape[:-1], v.shape[-1])
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    return functional.dropout((scores if bias is None else scores + bias).softmax(-1), dropout) @ v


def _has_fused_attention() -> bool:
    return hasattr(functional, "scaled_dot_product_attention")
