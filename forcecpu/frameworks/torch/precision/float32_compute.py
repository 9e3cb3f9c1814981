"""Computes the operators that dominate a model's time in float32, on CPUs that have no arithmetic for half."""

from __future__ import annotations

from typing import Any

import torch

from ....patching.patches import Patches
from .. import compat
from ..core import tracking
from ..core.dispatch import Kernel, Kernels, cast, is_composite, native, operator, overloads
from ..core.placement import PLAIN
from ..core.triggers import first_half
from . import hardware, products
from .missing_kernels import retrying
from .scratch import Scratch
from .widening import HALVES, Widened, widen

_PRODUCTS = ("mm", "addmm", "_addmm_activation", "bmm", "baddbmm", "addbmm", "addmv")
_CONVOLUTIONS = ("convolution", "_convolution", "convolution_backward")
_ATTENTION = (
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    "_native_multi_head_attention",
    "_transformer_encoder_layer_fwd",
)
# Whole sequences, so that the weights are widened once and oneDNN's fused float32 layers can serve.
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")

_CPU, _SELECT = compat.C.DispatchKey.CPU, compat.C.DispatchKey.BackendSelect
_include, _exclude, _is_cpu = compat.include_key, compat.exclude_key, compat.is_cpu


@first_half.defers
def install(patches: Patches) -> None:
    kernels = Kernels(patches)
    slow = HALVES - hardware.native_dtypes()
    if not slow:
        return
    for op in overloads((*_PRODUCTS, *_CONVOLUTIONS, *_ATTENTION, *_RECURRENT)):
        if "dtype" not in op._schema.overload_name:
            kernel = _in_float32(op, slow)
            if op.overloadpacket.__name__ in ("mm", "addmm"):
                kernel = _product(op, kernel, slow)
            elif op is operator("convolution"):
                kernel = _convolution(op, kernel, slow)
            kernels.intercept(op, kernel)
    pool = operator("max_pool2d_with_indices")
    kernels.intercept(pool, _max_pool(retrying(pool), slow))
    for name in ("__matmul__", "matmul", "mm", "bmm") if compat.CAN_INCLUDE_KEY else ():
        for function in filter(None, (getattr(owner, name, None) for owner in (compat.TensorBase, torch))):
            tracking.add_faster(patches, function, _past_kernels(function))


def _past_kernels(product: Kernel) -> Kernel:
    """A float32 product has no use for the kernels above, which would treble a small one's time."""
    float32, strided, mode_count = torch.float32, torch.strided, compat.dispatch_mode_count
    is_recording = torch.is_grad_enabled

    def multiply(left: Any, right: Any, *dtype: Any) -> Any:
        is_plain = left.dtype is float32 and type(right) in PLAIN and right.layout is strided
        # No hook or mode may run meanwhile, because every factory builds on the CPU.
        if dtype or not is_plain or (is_recording() and (left.requires_grad or right.requires_grad)) or mode_count():
            return product(left, right, *dtype)
        try:
            _include(_CPU, True)
            _exclude(_SELECT, True)
            return product(left, right)
        finally:
            _exclude(_SELECT, False)
            _include(_CPU, False)

    return multiply


def _in_float32(op: Any, slow: frozenset[torch.dtype]) -> Kernel:
    original = native(op)
    widened = Widened(op, original)
    # Autograd keeps the inputs of what a composite calls, so they cannot lie in scratch memory.
    composite = is_composite(op)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        dtype = args[0].dtype
        if dtype in slow and _is_cpu(args[0]) and widened.is_uniform(dtype, args, kwargs):
            return widened(keys, dtype, args, kwargs, widen if composite else Scratch().widen)
        return original(keys, *args, **kwargs)

    return kernel


def _convolution(op: Any, general: Kernel, slow: frozenset[torch.dtype]) -> Kernel:
    """The usual call is spelled out, since searching nine arguments for tensors shows in a small batch's time."""
    original = native(op)

    def kernel(keys: Any, images: Any, weight: Any, bias: Any, *options: Any) -> Any:
        dtype = images.dtype
        if dtype not in slow:
            return original(keys, images, weight, bias, *options)
        if weight.dtype is not dtype or (bias is not None and bias.dtype is not dtype) or not _is_cpu(images):
            return general(keys, images, weight, bias, *options)
        scratch, bias = Scratch(), None if bias is None else widen(bias)
        return cast(original(keys, scratch.widen(images), scratch.widen(weight), bias, *options), dtype)

    return kernel


def _max_pool(original: Kernel, slow: frozenset[torch.dtype]) -> Kernel:
    """torch's kernel converts half one number at a time, unless the channels come last."""

    def kernel(keys: Any, images: torch.Tensor, *args: Any) -> Any:
        if images.dtype in slow and images.dim() == 4 and images.shape[1] >= 16 and images.is_contiguous():
            values, indices = original(keys, images.contiguous(memory_format=torch.channels_last), *args)
            return values.contiguous(), indices.contiguous()
        return original(keys, images, *args)

    return kernel


def _product(op: Any, general: Kernel, slow: frozenset[torch.dtype]) -> Kernel:
    original = native(op)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args[0].dtype not in slow or not _is_cpu(args[0]):
            return original(keys, *args, **kwargs)
        operands = args if len(args) == 3 else (None, *args)
        out = kwargs.get("out")
        if len(kwargs) > (out is not None) or not products.accepts(*operands):
            return general(keys, *args, **kwargs)
        if out is None:
            return products.multiply(keys, *operands)
        # Compiled code passes its own buffers.
        if out.dtype is args[0].dtype and out.shape == (args[-2].shape[0], args[-1].shape[1]):
            return out.copy_(products.multiply(keys, *operands))
        return general(keys, *args, **kwargs)

    return kernel
