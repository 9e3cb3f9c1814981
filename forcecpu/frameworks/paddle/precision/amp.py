"""Automatic mixed precision, which Paddle switches off on a CPU.

Its own code runs as on a GPU, against a stand-in for the tracer. The real tracer never hears of it, because
the casts that it would insert lead to kernels that do not exist; we insert them instead.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base import core

from ....accounting import policy
from ....patching.patches import Patches
from ..core import default_place, interception, placement
from ..core.reporting import report
from . import half

Function = Callable[..., Any]
Level = core.AmpLevel

_auto_cast = sys.modules["paddle.amp.auto_cast"]
# Those that switch autocast on and off, and those that must repeat a forward pass under the same settings.
_CALLERS = {
    "paddle.amp.auto_cast": ("amp_guard", "amp_decorate", "is_autocast_enabled", "get_autocast_dtype"),
    "paddle.amp.grad_scaler": ("__init__",),
    "paddle.distributed.fleet.recompute.recompute": ("forward", "_recompute_without_reentrant"),
}
_ON_GPU = SimpleNamespace(is_gpu_place=lambda: True, is_xpu_place=lambda: False, is_custom_place=lambda: False)
_KERNELS = {
    "__add__": "add",
    "__radd__": "add",
    "__sub__": "subtract",
    "__rsub__": "subtract",
    "__mul__": "multiply",
    "__rmul__": "multiply",
    "__truediv__": "divide",
    "__matmul__": "matmul",
    "__rmatmul__": "matmul",
    "__pow__": "pow",
}
# The GPU has no half kernel for these, so autocast gives them float32 whatever its lists say.
_FLOAT32_ONLY = frozenset(
    """affine_channel affine_grid amax amin as_complex auc bilinear bincount box_clip box_coder cholesky cholesky_solve
    complex crop cummax cummin deformable_conv depthwise_conv2d_transpose diag_embed distribute_fpn_proposals eigh
    eigvalsh fft_r2c fold frobenius_norm generate_proposals grid_sample histogram i0 i0e i1 i1e inverse kldiv_loss
    log_loss lstsq lu matrix_nms matrix_power matrix_rank multiclass_nms3 multiplex nextafter nll_loss nms polygamma
    prior_box psroi_pool qr renorm rnn roi_align roi_pool sigmoid_cross_entropy_with_logits slogdet solve
    spectral_norm stft svd triangular_solve unpool unpool3d viterbi_decode warpctc warprnnt yolo_box
    yolo_loss""".split()
)
_UNTOUCHED = half.VIEWS | interception.FACTORIES


class _Tracer(threading.local):
    """Keeps the autocast settings to itself, and leaves everything else to the real tracer."""

    _expected_place = _ON_GPU
    _amp_level = Level.O0
    _amp_dtype = "float32"
    _use_promote = True
    _lists: tuple[set[str], set[str]] = (set(), set())
    white = black = frozenset[str]()

    def __getattr__(self, name: str) -> Any:
        return getattr(paddle.base.framework._dygraph_tracer(), name)

    def _get_amp_op_list(self) -> tuple[set[str], set[str]]:
        return self._lists

    def _set_amp_op_list(self, white: set[str], black: set[str]) -> None:
        self._lists = (set(white), set(black))
        self.white, self.black = (frozenset(map(_kernel_name, names)) for names in self._lists)


_tracer = _Tracer()
_kernel_names: dict[str, str] = {}


def is_on() -> bool:
    return _tracer._amp_level != Level.O0


def install(patches: Patches) -> None:
    for module in (_auto_cast, sys.modules["paddle.amp.grad_scaler"], paddle.framework):
        patches.around(module, "_dygraph_tracer", _substituting, rebind=False)
    for name in ("_is_gpu_float16_supported", "_is_gpu_bfloat16_supported"):
        patches.around(_auto_cast, name, lambda original: lambda: policy.redirecting or original())
    patches.wrap(_auto_cast, "amp_guard", _wrap_amp_guard)
    patches.around(paddle.amp.AmpScaler, "_update", _with_scalar_scale)
    patches.wrap(paddle.hapi.model.DynamicGraphAdapter, "prepare", _preparing, optional=True)
    patches.wrap(_auto_cast, "amp_initialize", _casting_weights, optional=True)
    for name in ("cast_model_to_fp16", "cast_parameters_to_fp16"):
        patches.around(paddle.static.amp.decorator, name, _leaving_in_float32, optional=True, rebind=False)


def _substituting(original: Function) -> Function:
    def tracer() -> Any:
        real = original()
        caller = sys._getframe(1)
        if real is None or caller.f_code.co_name not in _CALLERS.get(caller.f_globals.get("__name__", ""), ()):
            return real
        return _tracer if policy.redirecting and (is_on() or default_place.gpu()) else real

    return tracer


def _wrap_amp_guard(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = default_place.gpu()
    if name and (args[0] if args else kwargs.get("enable", True)):
        if report("device", "paddle.amp.auto_cast", name, explicit=False):
            if not paddle.in_dynamic_mode():
                # A graph's casts would lead to kernels that do not exist, so it is built in float32.
                return wrapped(False, *args[1:], **{key: kwargs[key] for key in kwargs if key != "enable"})
            interception.expect_half()
            interception.set_filter(interception.AUTOCAST, _autocast)
    return wrapped(*args, **kwargs)


def _casting_weights(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if policy.redirecting and default_place.gpu() and not paddle.in_dynamic_mode():
        return args[0] if args else kwargs["models"]
    return wrapped(*args, **kwargs)


def _leaving_in_float32(original: Function) -> Function:
    # A static program keeps its loss scaling, and loses only the casts.
    def cast(*args: Any, **kwargs: Any) -> Any:
        name = default_place.gpu()
        if name and report("device", "paddle.static.amp.decorate", name, explicit=False):
            return set()
        return original(*args, **kwargs)

    return cast


def _preparing(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    model = instance.model
    # paddle.Model casts its network only on a GPU build.
    is_left_out = instance._amp_level == "O2" and model.mode == "train" and not default_place.CUDA_BUILD
    if is_left_out and policy.redirecting and default_place.gpu():
        model.network, model._optimizer = paddle.amp.decorate(model.network, model._optimizer, level="O2")


def _with_scalar_scale(original: Function) -> Function:
    # After an overflow Paddle calls float() on its scale, of shape [1], and NumPy 2.4 refuses that.
    def update(scaler: Any) -> None:
        if not (policy.redirecting and scaler._enable):
            return original(scaler)
        scaler._scale = scaler._scale.reshape([])
        try:
            return original(scaler)
        finally:
            scaler._scale = scaler._scale.reshape([1])

    return update


def _kernel_name(name: str) -> str:
    if name not in _kernel_names:
        _kernel_names[name] = core._get_phi_kernel_name(name)
    return _kernel_names[name]


def _autocast(name: str, operator: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not is_on() or name in _UNTOUCHED or half.writes_in_place(name) or not paddle.in_dynamic_mode():
        return operator(*args, **kwargs)
    if name == "linear" and len(args) == 3:
        # Compiled as these two operators, each with a precision of its own.
        product = _C_ops.matmul(args[0], args[1], False, False)
        return product if args[2] is None else _C_ops.add(product, args[2])
    low = paddle.bfloat16 if _tracer._amp_dtype == "bfloat16" else paddle.float16
    inputs = list(placement.tensors_in((*args, *kwargs.values())))
    # A norm's parameters stay in float32, and have no say.
    floats = [tensor for tensor in inputs[: 1 if name in half.NORMS else None] if tensor.dtype in (paddle.float32, low)]
    dtype = _precision(_KERNELS.get(name, name), floats, low)
    casts = {id(tensor): _C_ops.cast(tensor, dtype) for tensor in floats if tensor.dtype != dtype}
    if not casts:
        return operator(*args, **kwargs)
    args, kwargs = half.convert((args, kwargs), lambda value: casts.get(id(value), value))
    return operator(*args, **kwargs)


def _precision(kernel: str, floats: list[Any], low: Any) -> Any:
    if kernel in _FLOAT32_ONLY:
        return paddle.float32
    if kernel in _tracer.white:
        return low
    if kernel in _tracer.black or _tracer._amp_level == Level.OD:
        return paddle.float32
    if _tracer._amp_level == Level.O2 and not _tracer._use_promote:
        return low
    return paddle.float32 if any(tensor.dtype == paddle.float32 for tensor in floats) else low
