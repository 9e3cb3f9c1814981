"""Operators that take a reduced dtype on a GPU and refuse it on a CPU: they are run again in single precision."""

from __future__ import annotations

import re
from typing import Any

import torch

from ....patching.patches import Patches
from .. import compat
from ..compat import COMPLEX_HALF
from ..core.dispatch import Kernel, Kernels, native, native_with_numbers, operator, overloads, registered_for
from ..core.triggers import first_complex_half, first_half, first_large, first_request, notice
from .widening import HALVES, Widened, reduced_dtype, write_back

# Most were found by scripts/op_sweep.py. Each is tried natively first, so a version that has the kernel keeps it.
_LACK_HALF = (
    "avg_pool3d avg_pool3d_backward multi_margin_loss multi_margin_loss_backward multilabel_margin_loss_forward "
    "multilabel_margin_loss_backward rrelu_with_noise _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward "
    "_upsample_bicubic2d_aa _upsample_bicubic2d_aa_backward _fft_r2c _fft_c2r _fft_c2c "
    "_standard_gamma _standard_gamma_grad _sample_dirichlet binomial"
).split()
_TRANSFORMS = [
    f"fft_{inverse}{kind}fft{dimensions}"
    for inverse in ("", "i")
    for kind in ("", "r", "h")
    for dimensions in ("", "2", "n")
]
# These take any dtype, or are refused in half by a GPU too.
_NEVER = re.compile(
    r"(add|sub|mul|cat|fill|zero|set|resize|index|_local_scalar_dense|is_set_to)_?(\.|$)|_foreach|_?linalg_(?!vec|cross)"
)


@first_request.defers
def install(patches: Patches) -> None:
    """A program that never asks for a GPU keeps the CPU's refusals, for which it may have a way round."""
    first_half.add(patches, _install_for_half)
    first_complex_half.add(patches, lambda late: _cover_all(Kernels(late)))


def _install_for_half(patches: Patches) -> None:
    kernels = Kernels(patches)
    for op in overloads(("complex", "view_as_complex")):
        kernels.intercept(op, _watching(native(op)))
    for op in overloads(_TRANSFORMS):
        kernels.intercept(op, _watching(retrying(op, frozenset((torch.float16, COMPLEX_HALF)))))
    for op in overloads(_LACK_HALF):
        kernel = retrying(op)
        kernels.intercept(op, _watching(kernel) if "fft" in op.name() else kernel, unless_taken="fft" not in op.name())
    patches.on_import("torchvision", lambda _: _install_for_library(patches, "torchvision"))
    if not compat.HAS_FEW_HALF_GAPS:
        _cover_all(kernels)
        # It looks like a composite, but has a kernel of its own when no gradient is needed.
        kernels.intercept(operator("max_pool1d"), retrying(operator("max_pool1d")), unless_taken=True)


def _cover_all(kernels: Kernels) -> None:
    """Covers every operator that has a CPU kernel, at a few microseconds a call."""
    # The corrections of long sums could not take their operators afterwards.
    first_large.fire()
    for name in sorted(registered_for("CPU")):
        op = None if _NEVER.match(name) else operator(name)
        if op is not None and _computes(op._schema):
            kernels.intercept(op, retrying(op), unless_taken=True)


def _install_for_library(patches: Patches, namespace: str) -> None:
    kernels = Kernels(patches, namespace)
    for name in registered_for("CPU", namespace):
        op = operator(name, namespace)
        kernels.intercept(op, retrying(op), unless_taken=True)


def _computes(schema: Any) -> bool:
    is_view = any(result.alias_info is not None and not result.alias_info.is_write for result in schema.returns)
    types = [str(argument.type) for argument in schema.arguments]
    return not is_view and "Tensor" in types and not any("Device" in name or "Storage" in name for name in types)


def retrying(op: Any, dtypes: frozenset[torch.dtype] = HALVES | {COMPLEX_HALF}) -> Kernel:
    """torch's own kernel, run in single precision where it refuses one of `dtypes`."""
    original = _filling_outs(op, native_with_numbers(op))
    widened = Widened(op, original)
    # A C++ exception costs far more than the operator, so each refusal is met only once.
    refused: set[torch.dtype] = set()

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        dtype = reduced_dtype((*args, *kwargs.values())) if refused else None
        if dtype is None or dtype not in refused:
            try:
                return original(keys, *args, **kwargs)
            except RuntimeError as error:
                dtype = reduced_dtype((*args, *kwargs.values()))
                if dtype is None or dtype not in dtypes or not compat.DTYPE_REFUSAL.search(str(error)):
                    raise
        result = widened(keys, dtype, args, kwargs)
        refused.add(dtype)
        return result

    return kernel


def _filling_outs(op: Any, inner: Kernel) -> Kernel:
    """Some kernels (mean, in torch 2.4) point their C++ `out` at a new tensor, which is lost on the way back."""
    names = [argument.name for argument in op._schema.arguments if argument.is_out]
    if not names or len(names) != len(op._schema.returns):
        return inner

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = inner(keys, *args, **kwargs)
        for name, value in zip(names, result if len(names) > 1 else (result,)):
            write_back(kwargs[name], value)
        return tuple(kwargs[name] for name in names) if len(names) > 1 else kwargs[names[0]]

    return kernel


def _watching(inner: Kernel) -> Kernel:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = inner(keys, *args, **kwargs)
        if result.dtype is COMPLEX_HALF:
            notice(COMPLEX_HALF)
        return result

    return kernel
