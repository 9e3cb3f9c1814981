"""LU factorisation without pivoting, which LAPACK lacks and CUDA offers."""

from __future__ import annotations

from typing import Any

import torch

from ....patching.patches import Patches
from .. import compat
from ..core.dispatch import Kernel, Kernels, native, overloads
from ..core.triggers import first_request


@first_request.defers
def install(patches: Patches) -> None:
    kernels = Kernels(patches)
    # torch.linalg.lu and lu_factor both come down to this operator.
    for op in overloads(["linalg_lu_factor_ex"]):
        kernels.intercept(op, _kernel(native(op)))


def _kernel(original: Kernel) -> Kernel:
    def kernel(keys: Any, matrix: torch.Tensor, **options: Any) -> Any:
        if options.get("pivot", True) or not matrix.is_cpu:
            return original(keys, matrix, **options)
        # The pivoted call checks the arguments, and gives the results their shapes and strides.
        factors, pivots, info = original(keys, matrix, **{**options, "pivot": True, "check_errors": False})
        _eliminate(factors.copy_(matrix), info.zero_())
        pivots.copy_(torch.arange(1, pivots.shape[-1] + 1, device="cpu"))
        if options.get("check_errors"):
            compat.check_linalg_errors(info, "torch.linalg.lu_factor_ex", is_matrix=matrix.dim() == 2)
        return factors, pivots, info

    return kernel


def _eliminate(factors: torch.Tensor, info: torch.Tensor) -> None:
    """Gaussian elimination in place. `info` gets the position, from 1, of each matrix's first zero pivot."""
    for step in range(min(factors.shape[-2:])):
        pivot = factors[..., step, step]
        info.masked_fill_((pivot == 0) & (info == 0), step + 1)
        column = factors[..., step + 1 :, step].div_(pivot.masked_fill(pivot == 0, 1).unsqueeze(-1))
        factors[..., step + 1 :, step + 1 :].sub_(column.unsqueeze(-1) * factors[..., step, None, step + 1 :])
