"""Replaces torch's CPU kernel for tensors on the GPU. The host's tensors keep it, bit for bit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ....accounting import policy
from .. import compat
from ..core import placement
from ..core.dispatch import Kernel, Kernels, operator
from ..core.tracking import run_on
from ..precision.missing_kernels import retrying

_is_cpu = compat.is_cpu


def correct(kernels: Kernels, names: str, applies: Callable[[Any], bool], correction: Kernel) -> None:
    """Has `correction(original, *args, **kwargs)` take the calls whose first argument `applies` accepts."""
    for op in filter(None, map(operator, names.split())):
        kernels.intercept(op, corrected(retrying(op), applies, correction), unless_taken=True)


def corrected(original: Kernel, applies: Callable[[Any], bool], correction: Kernel) -> Kernel:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Any argument tells the place, because a gradient has no mark until it reaches Python.
        if not (applies(args[0]) and _is_dense(args[0]) and (gpu := placement.among(args))):
            return original(keys, *args, **kwargs)
        # A kernel's temporaries are not the program's allocations.
        with policy.already_counted():
            result = run_on(gpu, correction, partial(original, keys), *args, **kwargs)
        # The result may be another operator's temporary, which the backward pass has to recognise.
        placement.mark_new((result,), gpu)
        return result

    return kernel


def _is_dense(tensor: Any) -> bool:
    return _is_cpu(tensor) and tensor.layout is torch.strided and not tensor.is_nested
