"""This thread's autocast state, through whichever accessors this version of torch has."""

from __future__ import annotations

import functools
from typing import NamedTuple

import torch

from ....rules import scope
from .. import compat

_C, _BY_DEVICE = compat.C, compat.AUTOCAST_TAKES_DEVICE


class Flags(NamedTuple):
    gpu: bool
    gpu_dtype: torch.dtype
    cpu: bool
    cpu_dtype: torch.dtype


def current() -> Flags:
    if _BY_DEVICE:
        enabled, dtype = _C.is_autocast_enabled, _C.get_autocast_dtype
        return Flags(enabled("cuda"), dtype("cuda"), enabled("cpu"), dtype("cpu"))
    if not compat.HAS_CPU_AUTOCAST:
        return Flags(_C.is_autocast_enabled(), torch.float16, False, torch.bfloat16)
    return Flags(
        _C.is_autocast_enabled(), _C.get_autocast_gpu_dtype(), _C.is_autocast_cpu_enabled(), _C.get_autocast_cpu_dtype()
    )


def is_shared() -> bool:
    """Whether one autocast serves all tensors, since a rule has left some that were meant for the GPU on the host."""
    return "torch" in scope.state.unplaced


def set_gpu(enabled: bool, dtype: torch.dtype) -> None:
    if _BY_DEVICE:
        _C.set_autocast_enabled("cuda", enabled)
        _C.set_autocast_dtype("cuda", dtype)
    else:
        _C.set_autocast_enabled(enabled)
        if compat.HAS_CPU_AUTOCAST:
            _C.set_autocast_gpu_dtype(dtype)


def set_cpu(enabled: bool, dtype: torch.dtype) -> None:
    if _BY_DEVICE:
        _C.set_autocast_enabled("cpu", enabled)
        _C.set_autocast_dtype("cpu", dtype)
    elif compat.HAS_CPU_AUTOCAST:
        _C.set_autocast_cpu_enabled(enabled)
        if dtype is torch.bfloat16 or cpu_takes_float16():
            _C.set_autocast_cpu_dtype(dtype)


# Has the CPU's autocast do the GPU's work. Where `backports` casts for the GPU, it only has to keep out.
lend_to_gpu = set_cpu if compat.HAS_MODES else lambda enabled, dtype: set_cpu(False, torch.bfloat16)


def restore(flags: Flags) -> None:
    set_gpu(flags.gpu, flags.gpu_dtype)
    set_cpu(flags.cpu, flags.cpu_dtype)


@functools.lru_cache(maxsize=None)
def cpu_takes_float16() -> bool:
    if _BY_DEVICE:
        return True
    before = _C.get_autocast_cpu_dtype()
    try:
        _C.set_autocast_cpu_dtype(torch.float16)
    except RuntimeError:
        return False
    _C.set_autocast_cpu_dtype(before)
    return True


def is_known(device: str) -> bool:
    """Whether torch keeps autocast flags for this kind of device."""
    try:
        return _BY_DEVICE and _C._is_autocast_available(device)
    except RuntimeError:
        return False
