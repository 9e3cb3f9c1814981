"""Gives the CPU's autocast the operator lists of CUDA's.

The two agree on convolutions, matrix products and losses, and torch's own kernels stay in charge there. They
differ on much else: only CUDA's runs softmax and layer_norm in float32, and only the CPU's does so for padding.
"""

from __future__ import annotations

import re
from typing import Any, Callable, Dict, Tuple

import torch

from ....patching.patches import Patches
from .. import compat
from ..core import autocast_flags
from ..core.dispatch import Kernel, Kernels, cast, operator, registered_for
from ..core.placement import thread
from ..core.triggers import first_autocast
from . import hardware
from .autocast_lists import ACCUMULATED, LOWERED, PROMOTED

Arguments = Tuple[Tuple[Any, ...], Dict[str, Any]]
Policy = Callable[[Tuple[Any, ...], Dict[str, Any]], Arguments]

_CUDA_KERNELS = re.compile(r"_?cudnn_|_thnn_fused_|_scaled_dot_product_")
# A GPU lowers these further down, inside cuDNN.
_RECURRENT = [f"{cell}.{form}" for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")]
# The CPU's list casts these, and a GPU takes them as they come.
_UNCAST = re.compile(r".*(pad|pool)\dd|grid_sampler_\dd|trace|cat|stack|index_copy")
_COMPLEX = re.compile(r"fft_.*|stft|view_as_complex")

_WEIGHTED = ("linear", "addmm", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d.input")

_KEY = compat.parse_key("AutocastCPU")
_KEYS = compat.C.DispatchKeySet(_KEY)
_exclude = compat.exclude_key


@first_autocast.defers
def install(patches: Patches) -> None:
    kernels = Kernels(patches)
    on_gpu, on_cpu = registered_for("AutocastCUDA") | set(_RECURRENT), registered_for("AutocastCPU")
    table = {}
    for name in on_gpu | on_cpu:
        policy = _policy(name.partition(".")[0], name in on_gpu, name in on_cpu)
        if policy is not None and (op := operator(name)) is not None:
            table[op] = _kernel(op, policy, name in on_cpu)
    if compat.CAN_GET_KERNEL:
        native = hardware.native_dtypes()
        table.update({op: _sparing_weights(op, native) for op in map(operator, on_cpu.intersection(_WEIGHTED))})
    kernels.override(table, "AutocastCPU")


def _policy(family: str, on_gpu: bool, on_cpu: bool) -> Policy | None:
    """None leaves the operator to torch."""
    if LOWERED.fullmatch(family):
        return None if on_cpu and autocast_flags.cpu_takes_float16() else _lower
    if not on_gpu:
        return _as_given if _UNCAST.fullmatch(family) else _no_bfloat16 if _COMPLEX.fullmatch(family) else None
    if PROMOTED.fullmatch(family):
        return _promote
    if on_cpu or _CUDA_KERNELS.match(family):
        return None
    return _accumulate if ACCUMULATED.fullmatch(family) else _to_float32


def _kernel(op: Any, policy: Policy, has_own: bool = False) -> Kernel:
    if policy is _as_given and compat.CAN_FALL_THROUGH:
        return torch.library.fallthrough_kernel
    own = torch.library.get_kernel(op, "AutocastCPU") if has_own and compat.CAN_GET_KERNEL else None

    def kernel(*args: Any, **kwargs: Any) -> Any:
        on_gpu = thread.running or thread.is_compiled or autocast_flags.is_shared()
        if own and not on_gpu:
            return own.call_boxed(_KEYS, *args, **kwargs)
        _exclude(_KEY, True)
        try:
            if on_gpu or has_own:
                args, kwargs = policy(args, kwargs)
            return op(*args, **kwargs)
        finally:
            _exclude(_KEY, False)

    return kernel


def _sparing_weights(op: Any, native: frozenset[torch.dtype]) -> Kernel:
    """In inference, float32 weights are not lowered only to be widened again, which takes a third of a small batch."""
    original = torch.library.get_kernel(op, "AutocastCPU")
    in_float32 = _kernel(op, _to_float32)
    place = 2 if op.name() == "aten::addmm" else 1

    def kernel(*args: Any, **kwargs: Any) -> Any:
        dtype = torch.get_autocast_dtype("cpu")
        # Training needs the gradients to overflow where a GPU's do, and the activations kept in half. A dispatch mode,
        # such as that of --memory, has to see a GPU's casts.
        needs_casts = torch.is_grad_enabled() or compat.dispatch_mode_count()
        if needs_casts or dtype in native or args[place].dtype is not torch.float32 or not thread.running:
            return original.call_boxed(_KEYS, *args, **kwargs)
        return cast(in_float32(*args, **kwargs), dtype)

    return kernel


def _cast_eligible(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [_cast_eligible(item, dtype) for item in value]
    return cast(value, dtype) if _is_eligible(value) and value.dtype is not dtype else value


def _is_eligible(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.is_floating_point()
        and value.dtype is not torch.float64
        and value.is_cpu
    )


def _all_to(dtype: torch.dtype, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    return tuple(_cast_eligible(value, dtype) for value in args), kwargs


def _as_given(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    return args, kwargs


def _no_bfloat16(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    # It has no complex counterpart, and a region that really was meant for the CPU relies on the cast.
    return _to_float32(args, kwargs) if args[0].dtype is torch.bfloat16 else (args, kwargs)


def _lower(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    return _all_to(autocast_flags.current().cpu_dtype, args, kwargs)


def _to_float32(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    return _all_to(torch.float32, args, kwargs)


def _promote(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    values = (item for value in args for item in (value if isinstance(value, list) else (value,)))
    mixed = len({value.dtype for value in values if _is_eligible(value)}) > 1
    return _to_float32(args, kwargs) if mixed else (args, kwargs)


def _accumulate(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    has_dtype = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    if has_dtype or not _is_eligible(args[0]):
        return args, kwargs
    return args, {**kwargs, "dtype": torch.float32}
