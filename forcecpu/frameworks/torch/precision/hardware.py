"""Which reduced dtypes this CPU, and this build of torch, can multiply by themselves."""

from __future__ import annotations

import platform

import torch

from .. import compat

_IS_ARM = platform.machine().lower() in ("aarch64", "arm64")


def native_dtypes() -> frozenset[torch.dtype]:
    """The dtypes that oneDNN computes with instructions of their own, at least as fast as float32."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return frozenset()
    # oneDNN also claims bfloat16 on plain AVX-512, where it emulates it, slowly.
    has_bfloat16 = _IS_ARM or _ask(torch.cpu, "_is_avx512_bf16_supported") or _ask(torch.cpu, "_is_amx_tile_supported")
    found = {
        torch.bfloat16: has_bfloat16 and _ask(torch.ops.mkldnn, "_is_mkldnn_bf16_supported"),
        torch.float16: _ask(torch.ops.mkldnn, "_is_mkldnn_fp16_supported"),
    }
    return frozenset(dtype for dtype, is_native in found.items() if is_native)


def fast_dot_dtypes() -> tuple[torch.dtype, ...]:
    """Those for which a vector times a transposed matrix is vectorised, with float32 sums, as since torch 2.6."""
    if not compat.HAS_FAST_HALF_DOT or not (_IS_ARM or torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return ()
    # Where oneDNN claims bfloat16, torch hands it these products too.
    return (torch.float16,) if _ask(torch.ops.mkldnn, "_is_mkldnn_bf16_supported") else (torch.float16, torch.bfloat16)


def has_fast_row_sum() -> bool:
    """Whether embedding_bag has FBGEMM's kernels for both reduced dtypes."""
    return compat.HAS_HALF_EMBEDDING_BAG and not _IS_ARM and "fbgemm" in torch.backends.quantized.supported_engines


def _ask(owner: object, question: str) -> bool:
    try:
        return bool(getattr(owner, question)())
    except (AttributeError, RuntimeError):
        return False
