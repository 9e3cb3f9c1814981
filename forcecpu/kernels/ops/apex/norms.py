"""apex.normalization."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from ...kernel import Kernel

__all__ = [
    "FusedLayerNorm",
    "FusedRMSNorm",
    "MixedFusedLayerNorm",
    "MixedFusedRMSNorm",
    "fused_layer_norm",
    "fused_layer_norm_affine",
    "fused_rms_norm",
    "fused_rms_norm_affine",
    "mixed_dtype_fused_layer_norm_affine",
    "mixed_dtype_fused_rms_norm_affine",
]

_LAYER, _RMS = (
    Kernel("apex.normalization", name, "apex.norm_kernels:normalise") for name in ("layer_norm", "rms_norm")
)


def _norm(kernel: Kernel, x: Tensor, weight: Any, bias: Any, shape: Any, eps: float, mixed: bool = False) -> Tensor:
    if torch.is_autocast_enabled():
        # apex casts every argument down, where torch's own norms go up to float32.
        half = torch.get_autocast_dtype("cuda") if hasattr(torch, "get_autocast_dtype") else torch.float16
        x, weight, bias = (None if each is None else each.to(half) for each in (x, weight, bias))
    return kernel(x, shape, weight, bias, eps, kernel is _LAYER, (weight if mixed else x).dtype)[0]


def fused_layer_norm(input: Tensor, normalized_shape: Any, eps: float = 1e-6, memory_efficient: bool = False) -> Tensor:
    return _norm(_LAYER, input, None, None, normalized_shape, eps)


def fused_layer_norm_affine(
    input: Tensor, weight: Any, bias: Any, normalized_shape: Any, eps: float = 1e-6, memory_efficient: bool = False
) -> Tensor:
    return _norm(_LAYER, input, weight, bias, normalized_shape, eps)


def mixed_dtype_fused_layer_norm_affine(
    input: Tensor, weight: Any, bias: Any, normalized_shape: Any, eps: float = 1e-6, memory_efficient: bool = False
) -> Tensor:
    return _norm(_LAYER, input, weight, bias, normalized_shape, eps, mixed=True)


def fused_rms_norm(input: Tensor, normalized_shape: Any, eps: float = 1e-6, memory_efficient: bool = False) -> Tensor:
    return _norm(_RMS, input, None, None, normalized_shape, eps)


def fused_rms_norm_affine(
    input: Tensor, weight: Tensor, normalized_shape: Any, eps: float = 1e-6, memory_efficient: bool = False
) -> Tensor:
    return _norm(_RMS, input, weight, None, normalized_shape, eps)


def mixed_dtype_fused_rms_norm_affine(
    input: Tensor, weight: Tensor, normalized_shape: Any, eps: float = 1e-6, memory_efficient: bool = False
) -> Tensor:
    return _norm(_RMS, input, weight, None, normalized_shape, eps, mixed=True)


class _Norm(nn.Module):
    """apex's classes are no nn.LayerNorm, and programs choose weight decay and initial values by that."""

    _parameter_names: tuple[str, ...]
    _is_mixed = False

    def __init__(
        self, normalized_shape: Any, eps: float = 1e-5, elementwise_affine: bool = True, memory_efficient: bool = False
    ) -> None:
        super().__init__()
        if self._is_mixed and not elementwise_affine:
            raise RuntimeError(f"{type(self).__name__} needs elementwise_affine")
        sizes = [normalized_shape] if isinstance(normalized_shape, Integral) else normalized_shape
        self.normalized_shape, self.eps = torch.Size(sizes), eps
        self.elementwise_affine, self.memory_efficient = elementwise_affine, memory_efficient
        for name in self._parameter_names:
            self.register_parameter(name, nn.Parameter(torch.empty(*sizes)) if elementwise_affine else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name in self._parameter_names if self.elementwise_affine else ():
            nn.init.constant_(getattr(self, name), float(name == "weight"))

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class FusedLayerNorm(_Norm):
    _parameter_names = ("weight", "bias")

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return nn.functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)
        else:
            return _norm(_LAYER, input, self.weight, self.bias, self.normalized_shape, self.eps, self._is_mixed)


class FusedRMSNorm(_Norm):
    _parameter_names = ("weight",)

    def forward(self, input: Tensor) -> Tensor:
        return _norm(_RMS, input, self.weight, None, self.normalized_shape, self.eps, self._is_mixed)


class MixedFusedLayerNorm(FusedLayerNorm):
    _is_mixed = True


class MixedFusedRMSNorm(FusedRMSNorm):
    _is_mixed = True
