"""Norms and other long sums, which a GPU adds in a tree and these CPU kernels add in a row.

In a row, float32 loses each term's low bits to the total: the L1 norm of 50 million weights is 15% short.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch

from ....patching.patches import Patches
from ..core.dispatch import Kernel, Kernels, cast
from ..core.triggers import first_large
from ..precision.widening import write_back
from .corrections import correct

LONG = 2**16
"""A row of up to this many terms is usually right to five digits."""
_BLOCK = 2**10
# Larger, for the blocks that each take a call from Python.
_CALL_BLOCK = 2**13
# Adding 1 to this changes nothing in float32.
_LARGEST_COUNT = 2**24
_SINGLE = {
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float32),
    torch.complex64: torch.complex64,
}
_REAL = {torch.complex64: torch.float32, torch.complex128: torch.float64}
_NORM_DEFAULTS: tuple[Any, ...] = (2, None, False)
_vector_norm = torch.linalg.vector_norm


@first_large.defers
def install(patches: Patches) -> None:
    kernels = Kernels(patches)
    # dist, renorm, normalize, cosine_similarity, _foreach_norm and the matrix norms all come down to these.
    correct(kernels, "linalg_vector_norm linalg_vector_norm.out", is_long, _norm)
    correct(kernels, "norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype norm.out norm.dtype_out", is_long, _norm)
    correct(kernels, "dot vdot mv", _has_long_rows, _product)
    correct(kernels, "_cdist_forward", _has_long_rows, partial(_distances, 2))
    correct(kernels, "_pdist_forward", _has_long_rows, partial(_distances, 1))
    correct(kernels, "_weight_norm_interface", is_long, _weight_norm)
    correct(kernels, "_weight_norm_interface_backward", is_long, _weight_norm_backward)
    correct(kernels, "bincount", lambda bins: bins.numel() > LONG, _bincount)


def is_long(values: Any) -> bool:
    return values.numel() > LONG and values.dtype in _SINGLE


def _has_long_rows(values: Any) -> bool:
    # Products in half are summed in float32, and rounding each block's would lose more than it gains.
    return is_long(values) and values.shape[-1] > LONG and values.dtype is _SINGLE[values.dtype]


def _norm(original: Kernel, values: Any, *args: Any, **kwargs: Any) -> Any:
    order, dims, keepdim = args + _NORM_DEFAULTS[len(args) :]
    order, rank, out = 2 if order is None else order, values.dim(), kwargs.get("out")
    dims = dims or range(rank)
    dtype = kwargs.get("dtype") or (values if out is None else out).dtype
    reduced = {dim % rank for dim in dims if -rank <= dim < rank}
    is_valid = len(reduced) == len(dims) and not isinstance(order, complex)
    if not is_valid or math.isinf(order) or dtype not in _SINGLE or math.prod(values.shape[d] for d in dims) <= LONG:
        return original(values, *args, **kwargs)
    if len(reduced) == rank and values.is_contiguous():
        values = values.view(-1, *[1] * (rank - 1))
    # The norm of the blocks' norms is the norm of the whole. The "norm" of order 0 is a count.
    blocks = _block_norms(values, order, max(reduced, key=values.size))
    result = cast(_vector_norm(cast(blocks, torch.float64), order or 1, list(dims), keepdim), _REAL.get(dtype, dtype))
    if out is None:
        return result
    write_back(out, result)
    return out


def _block_norms(values: Any, order: float, dim: int) -> Any:
    size, dtype = values.shape[dim], _SINGLE[values.dtype]
    block = min(size, _BLOCK)
    whole, rest = values.split([size - size % block, size % block], dim)
    norms = _vector_norm(whole.unflatten(dim, (size // block, block)), order, dim + 1, dtype=dtype)
    return torch.cat([norms, _vector_norm(rest, order, dim, True, dtype=dtype)], dim) if size % block else norms


def _product(original: Kernel, left: Any, right: Any) -> Any:
    if right.shape != left.shape[-1:]:
        return original(left, right)
    wide = torch.promote_types(left.dtype, torch.float64)
    return cast(sum(cast(original(*blocks), wide) for blocks in _blocks(left, right)), left.dtype)


def _distances(count: int, original: Kernel, *args: Any) -> Any:
    """The first `count` arguments are the points, and the next is the order."""
    points, order = args[:count], args[count] if len(args) > count else 2
    if math.isinf(order) or points[0].shape[-1] != points[-1].shape[-1]:
        return original(*args)
    parts = (original(*(block.contiguous() for block in blocks), *args[count:]) for blocks in _blocks(*points))
    total = sum(cast(part, torch.float64) ** (order or 1) for part in parts)
    return cast(total ** (1 / (order or 1)), points[0].dtype)


def _blocks(*tensors: Any) -> Any:
    return zip(*(tensor.split(_CALL_BLOCK, -1) for tensor in tensors))


def _weight_norm(original: Kernel, direction: Any, length: Any, dim: int = 0) -> Any:
    if direction.numel() <= LONG * length.numel():
        return original(direction, length, dim)
    norms = _vector_norm(direction, 2, _all_but(dim, direction), True, dtype=torch.float32)
    return cast(direction * (length.view_as(norms) / norms), direction.dtype), norms.view_as(length)


def _weight_norm_backward(original: Kernel, gradient: Any, direction: Any, length: Any, norms: Any, dim: int) -> Any:
    if direction.numel() <= LONG * length.numel():
        return original(gradient, direction, length, norms, dim)
    along = (cast(gradient, torch.float32) * direction).sum(_all_but(dim, direction), True)
    norms = norms.view_as(along)
    across = torch.addcmul(gradient, direction, -along / norms.square()).mul_(length.view_as(along) / norms)
    return cast(across, direction.dtype), cast(along / norms, length.dtype).view_as(length)


def _all_but(dim: int, tensor: Any) -> list[int]:
    return [other for other in range(tensor.dim()) if other != dim]


def _bincount(original: Kernel, bins: Any, weights: Any = None, *args: Any) -> Any:
    if weights is None or weights.dtype is not torch.float32:
        return original(bins, weights, *args)
    return cast(original(bins, cast(weights, torch.float64), *args), torch.float32)


def overflows_counts(values: Any) -> bool:
    return values.numel() > _LARGEST_COUNT and values.dtype is torch.float32


def histc(original: Kernel, values: Any, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if low == high:
        low, high = (bound.item() for bound in values.aminmax())
    parts = (original(block, bins, low, high) for block in values.reshape(-1).split(_LARGEST_COUNT))
    return cast(sum(cast(part, torch.float64) for part in parts), torch.float32)
