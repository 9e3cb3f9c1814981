"""Softmax and its logarithm. The CPU adds a row's terms one by one, and for the logarithm rounds their sum to half."""

from __future__ import annotations

import math
from typing import Any

import torch

from ....patching.patches import Patches
from ..core.dispatch import Kernel, Kernels, cast, operator
from ..core.triggers import first_half, first_large, first_request
from ..precision.missing_kernels import retrying
from ..precision.widening import HALVES
from .corrections import corrected
from .long_sums import LONG, is_long

# Logits are a language model's largest tensor, so they are widened this many at a time.
_BLOCK = 2**20


@first_request.defers
def install(patches: Patches) -> None:
    first_half.add(patches, _intercept)
    first_large.add(patches, _intercept)


def _intercept(patches: Patches) -> None:
    kernels = Kernels(patches)
    for name, adapt, applies, correction in (
        ("_softmax", _half_to_float, is_long, _softmax),
        ("_log_softmax", _half_to_float, _is_long_or_half, _log_softmax),
        ("_softmax_backward_data", _float_to_half, is_long, _softmax_backward),
        ("_log_softmax_backward_data", _float_to_half, is_long, _log_softmax_backward),
    ):
        op = operator(name)
        kernels.intercept(op, adapt(corrected(retrying(op), applies, correction)), unless_taken=True)
    for op in map(operator, ("_softmax.out", "_log_softmax.out")):
        kernels.intercept(op, _half_to_float(retrying(op)), unless_taken=True)


def _half_to_float(inner: Kernel) -> Kernel:
    """Graphs recorded on a GPU ask for a float32 result through the last argument."""
    return lambda keys, values, dim, widen, **out: inner(keys, values.float() if widen else values, dim, False, **out)


def _float_to_half(inner: Kernel) -> Kernel:
    def kernel(keys: Any, gradient: torch.Tensor, output: torch.Tensor, dim: int, dtype: torch.dtype) -> torch.Tensor:
        if dtype is torch.float16 and gradient.dtype is torch.float32:
            return cast(inner(keys, gradient, output.float(), dim, torch.float32), dtype)
        return inner(keys, gradient, output, dim, dtype)

    return kernel


def _is_long_or_half(values: Any) -> bool:
    return is_long(values) or (values.dtype in HALVES and values.dim() > 0 and values.numel() > 0)


def _softmax(original: Kernel, values: Any, dim: int, widen: bool) -> Any:
    result = original(values, dim, widen)
    # Half's own rounding is larger than the sum's error.
    return result.div_(result.sum(dim, True)) if values.size(dim) > LONG and values.dtype not in HALVES else result


def _log_softmax(original: Kernel, values: Any, dim: int, widen: bool) -> Any:
    if values.dtype in HALVES:
        return _log_softmax_in_float32(original, values, dim)
    result = original(values, dim, widen)
    return result.sub_(result.exp().sum(dim, True).log_()) if values.size(dim) > LONG else result


def _softmax_backward(original: Kernel, gradient: Any, output: Any, dim: int, dtype: torch.dtype) -> Any:
    if output.size(dim) <= LONG or output.dtype in HALVES:
        return original(gradient, output, dim, dtype)
    product = (gradient * output).contiguous()
    return product.addcmul_(output, product.sum(dim, True), value=-1)


def _log_softmax_backward(original: Kernel, gradient: Any, output: Any, dim: int, dtype: torch.dtype) -> Any:
    if output.size(dim) <= LONG or output.dtype in HALVES:
        return original(gradient, output, dim, dtype)
    return output.exp().mul_(-gradient.sum(dim, True)).add_(gradient).contiguous()


def _log_softmax_in_float32(original: Kernel, values: Any, dim: int) -> Any:
    if values.numel() <= _BLOCK:
        return cast(_log_softmax(original, cast(values, torch.float32), dim, False), values.dtype)
    result = values.new_empty(values.shape)
    length, rows = values.size(dim), math.prod(values.shape[:dim])
    count = max(1, _BLOCK * rows // values.numel())
    for target, block in zip(*(tensor.reshape(rows, length, -1).split(count) for tensor in (result, values))):
        # The kernel for the last dimension is the fast one.
        target.squeeze(2).copy_(_log_softmax(original, cast(block, torch.float32).squeeze(2), 1, False))
    return result
