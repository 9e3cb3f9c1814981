"""Matrix products in half, without ever holding a float32 copy of a large matrix."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from .. import compat
from ..core.dispatch import native, operator
from . import hardware
from .scratch import Scratch

# Elements of the right-hand matrix widened at a time, per thread: they are still in cache when multiplied.
_BLOCK = 1 << 19
# Up to this many rows, reading the matrix once for each row beats widening it.
_ROWS_FOR_DOT = 2
_ROWS_FOR_SUM = 4

_FAST_DOT = hardware.fast_dot_dtypes()
_FAST_ROW_SUM = hardware.has_fast_row_sum()
_mm, _mm_into, _addmm, _addmm_into = (native(operator(name)) for name in ("mm", "mm.out", "addmm", "addmm.out"))


def accepts(bias: Any, left: torch.Tensor, right: torch.Tensor) -> bool:
    """Whether `multiply` can do it. Anything else, mistakes included, is left to the general route."""
    if not (left.layout is right.layout is torch.strided and left.dim() == right.dim() == 2):
        return False
    if right.dtype is not left.dtype or not compat.is_cpu(right) or left.shape[1] != right.shape[0]:
        return False
    if not left.numel() or not right.numel():
        return False
    return bias is None or (bias.dtype is left.dtype and bias.layout is torch.strided and bias.shape == right.shape[1:])


def multiply(keys: Any, bias: Any, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """`bias + left @ right`, where a bias is one row."""
    rows = left.shape[0]
    if rows <= _ROWS_FOR_DOT and left.dtype in _FAST_DOT and right.stride(0) == 1 and left.is_contiguous():
        return _mm(keys, left, right) if bias is None else _addmm(keys, bias, left, right)
    if rows <= _ROWS_FOR_SUM and _FAST_ROW_SUM and right.is_contiguous():
        product = _sum_rows(left, right)
        return product if bias is None else product.add_(bias)
    return _by_blocks(keys, bias, left, right)


def _sum_rows(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Each row of the product is a weighted sum of rows, which embedding_bag adds up in float32 as it reads them."""
    (rows, inner), columns = left.shape, right.shape[1]
    # A bag is one thread's work, so the columns are cut into strips.
    strips = math.gcd(columns, 1 << (torch.get_num_threads() - 1).bit_length())
    indices, offsets = _bags(rows, inner, strips)
    weights = (left if strips == 1 else left.unsqueeze(1).expand(rows, strips, inner)).contiguous().view(-1)
    table = right.view(inner * strips, columns // strips)
    sums = compat.embedding_bag(table, indices, offsets, False, 0, False, weights, True)[0]
    # A view would pass its restrictions on to the caller.
    return torch.ops.aten._unsafe_view.default(sums, (rows, columns))


@functools.lru_cache(maxsize=32)
def _bags(rows: int, inner: int, strips: int) -> tuple[torch.Tensor, torch.Tensor]:
    indices = torch.arange(inner * strips, device="cpu").view(inner, strips).t().flatten().repeat(rows)
    return indices, torch.arange(0, (rows * strips + 1) * inner, inner, device="cpu")


def _by_blocks(keys: Any, bias: Any, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    (rows, inner), columns = left.shape, right.shape[1]
    result = left.new_empty((rows, columns))
    # BLAS packs the left matrix again for each block, so a tall one gets wide blocks.
    width = min(columns, max(_BLOCK * torch.get_num_threads() // inner, 4 * rows, 64))
    scratch = Scratch()
    wide_left = scratch.widen(left)
    block = scratch.take(inner * width, (inner, width), (1, inner) if right.stride(0) == 1 else (width, 1))
    partial = scratch.take(rows * width, (rows, width), (width, 1))
    wide_bias = None if bias is None else bias.float()
    for start in range(0, columns, width):
        if start + width > columns:
            block, partial = block[:, : columns - start], partial[:, : columns - start]
        block.copy_(right[:, start : start + width])
        if wide_bias is None:
            _mm_into(keys, wide_left, block, out=partial)
        else:
            _addmm_into(keys, wide_bias[start : start + width], wide_left, block, out=partial)
        result[:, start : start + width].copy_(partial)
    return result
