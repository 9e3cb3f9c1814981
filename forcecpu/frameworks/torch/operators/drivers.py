"""The `driver` of torch.linalg, whose default and whose choices differ between the CPU and a GPU."""

from __future__ import annotations

import math
from typing import Any

import torch

from ....patching.patches import Patches
from ..core.dispatch import Kernel, Kernels
from ..core.triggers import first_request
from .corrections import correct

_SVD_DRIVERS = ("gesvd", "gesvdj", "gesvda")


@first_request.defers
def install(patches: Patches) -> None:
    kernels = Kernels(patches)
    correct(kernels, "linalg_lstsq linalg_lstsq.out", lambda matrix: True, _least_squares)
    correct(kernels, "_linalg_svd _linalg_svd.U", lambda matrix: True, _svd)


def _least_squares(original: Kernel, matrix: Any, *args: Any, driver: str | None = None, **outs: Any) -> Any:
    """A GPU has only "gels", which gives residuals and no rank. The CPU's default gives a rank and no residuals."""
    if driver not in (None, "gels"):
        return original(matrix, *args, driver=driver, **outs)
    try:
        return original(matrix, *args, driver="gels", **outs)
    except torch.linalg.LinAlgError:
        # LAPACK stops at a zero pivot. A GPU divides by it, and solves the rest of the batch.
        tall = matrix if matrix.shape[-2] >= matrix.shape[-1] else matrix.mH
        singular = (tall.geqrf()[0].diagonal(0, -2, -1) == 0).any(-1)
    identity = matrix.new_zeros(matrix.shape[-2:]).fill_diagonal_(1)
    results = original(torch.where(singular[..., None, None], identity, matrix), *args, driver="gels", **outs)
    solution, residuals = results[:2]
    solution.masked_fill_(singular.view(*singular.shape, *[1] * (solution.dim() - singular.dim())), math.nan)
    if residuals.numel():
        residuals.masked_fill_(singular.unsqueeze(-1), math.nan)
    return results


def _svd(original: Kernel, *args: Any, driver: str | None = None, **outs: Any) -> Any:
    """cuSOLVER's methods all compute the same decomposition."""
    return original(*args, driver=None if driver in _SVD_DRIVERS else driver, **outs)
