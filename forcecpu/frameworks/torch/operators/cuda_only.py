"""Operators, and dtypes of operators, that only CUDA has and that need no tensor in half to come up."""

from __future__ import annotations

from typing import Any

import torch

from ....patching.patches import Patches
from ...common.stubs import refusing
from .. import compat
from ..core.dispatch import Kernel, Kernels, cast, operator
from ..core.triggers import first_request
from ..precision.missing_kernels import retrying
from . import long_sums
from .corrections import corrected

_USE_ATTENTION = "Call torch.nn.functional.scaled_dot_product_attention."
_ATTENTION_KERNELS = (
    "_flash_attention_forward",
    "_efficient_attention_forward",
    "_cudnn_attention_forward",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
)


@first_request.defers
def install(patches: Patches) -> None:
    kernels = Kernels(patches)
    for family in ("mm", "bmm", "addmm", "baddbmm"):
        kernels.supply(f"{family}.dtype", _with_out_dtype(family))
        kernels.supply(f"{family}.dtype_out", _with_out_dtype(family))
    if compat.HAS_PRESENT_SCALED_MM:
        kernels.supply("_scaled_mm", _scaled_mm)
    for name in _ATTENTION_KERNELS:
        kernels.supply(name, refusing(f"torch.ops.aten.{name}", _USE_ATTENTION))
    adapters = {"histc": _histc, "abs": _abs, "trace": _trace, "nansum": _nansum}
    for name, adapt in adapters.items():
        op = operator(name)
        kernels.intercept(op, adapt(retrying(op)))


def _with_out_dtype(family: str) -> Kernel:
    def kernel(*args: Any, out: torch.Tensor | None = None, **kwargs: Any) -> torch.Tensor:
        *operands, dtype = args
        left, right = operands[-2:]
        if left.dtype is not right.dtype or dtype not in (left.dtype, torch.float32):
            raise RuntimeError(f"{family} cannot make {dtype} from {left.dtype} and {right.dtype}")
        wide = torch.promote_types(dtype, torch.float32)
        with torch.autocast("cpu", enabled=False):
            result = cast(operator(family)(*(cast(operand, wide) for operand in operands), **kwargs), dtype)
        return result if out is None else out.resize_(result.shape).copy_(result)

    return kernel


def _scaled_mm(left: Any, right: Any, left_scale: Any, right_scale: Any, bias: Any = None, *options: Any) -> Any:
    """`options` are the result's scale, its dtype and fast accumulation, of which only the dtype matters here."""
    with torch.autocast("cpu", enabled=False):
        result = (left.float() * left_scale) @ (right.float() * right_scale)
    return cast(result if bias is None else result + bias, next(iter(options[1:]), None) or left.dtype)


def _histc(original: Kernel) -> Kernel:
    original = corrected(original, long_sums.overflows_counts, long_sums.histc)

    def kernel(keys: Any, values: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if values.is_floating_point() or values.is_complex() or values.dtype is torch.bool:
            return original(keys, values, *args, **kwargs)
        # Through int64, so that counts wrap round in a small dtype as CUDA's do.
        return cast(original(keys, values.double(), *args, **kwargs).long(), values.dtype)

    return kernel


def _abs(original: Kernel) -> Kernel:
    return lambda keys, values: values.clone() if values.dtype is torch.bool else original(keys, values)


def _trace(original: Kernel) -> Kernel:
    return lambda keys, matrix: original(keys, matrix.long() if matrix.dtype is torch.bool else matrix)


def _nansum(original: Kernel) -> Kernel:
    def kernel(keys: Any, values: torch.Tensor, dim: Any = None, keepdim: bool = False, **kwargs: Any) -> torch.Tensor:
        if values.is_complex():
            return values.masked_fill(values.isnan(), 0).sum(dim, keepdim, **kwargs)
        return original(keys, values, dim, keepdim, **kwargs)

    return kernel
