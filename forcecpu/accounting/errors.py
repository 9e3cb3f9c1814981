"""The errors that a program can meet."""

from __future__ import annotations

from .. import pickling
from ..introspection import frames

_GPU_IS_FULL = (
    r"\b(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|Out of memory error on GPU|CUDA error\(2\), out of memory"
    r"|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|CU(BLAS|DNN)_STATUS_ALLOC_FAILED"
)


class GpuAttemptError(RuntimeError):
    """Strict mode stopped an explicit request for a GPU."""

    __module__ = "forcecpu"
    __reduce__ = pickling.reduce_error


class UnsupportedOnCpuError(RuntimeError):
    """The program asked for something that has no faithful CPU equivalent."""

    __module__ = "forcecpu"
    __reduce__ = pickling.reduce_error


def says_gpu_is_full(error: BaseException) -> bool:
    import re

    return bool(re.search(_GPU_IS_FULL, str(error)))


def unsupported(api: str, hint: str) -> UnsupportedOnCpuError:
    """The error to raise for `api`, naming the program's line and what to do instead."""
    frame = frames.call_site()
    place = f"{frames.file_name(frame)}:{frame.f_lineno}"
    return UnsupportedOnCpuError(f"{api} at {place} cannot run on a CPU under forcecpu. {hint}")
