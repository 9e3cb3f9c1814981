"""Automatic mixed precision, which Paddle switches off on a CPU.

Its own code runs as on a GPU, against a stand-in for the tracer. The real tracer never hears of it, because
the casts that it would insert lead to kernels that do not exist; we insert them instead.
"""

from __future__ import annotations

import sys
import threading
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import paddle

from ....accounting import policy
from ....patching.patches import Patches
from ...common import trees
from ...common.stubs import Function, constant
from .. import compat
from ..compat import core, ops
from ..core import default_place, interception, placement
from ..core.placement import HOST
from ..core.reporting import report
from ..core.state import state
from . import half

Level = core.AmpLevel

_auto_cast = compat.module("amp.auto_cast")
# Those that switch autocast on and off, and those that must repeat a forward pass under the same settings.
_CALLERS = (
    compat.code_of("amp.auto_cast", "amp_guard", "amp_decorate")
    | compat.code_of("amp.auto_cast", *{"is_autocast_enabled", "get_autocast_dtype"} & vars(_auto_cast).keys())
    | compat.code_of("amp.grad_scaler", "AmpScaler.__init__")
    | compat.code_of("distributed.fleet.recompute.recompute", *compat.RECOMPUTING)
)
_ON_GPU = SimpleNamespace(
    is_gpu_place=lambda: True, **{f"is_{kind}_place": bool for kind in ("xpu", "npu", "mlu", "custom")}
)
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
    _use_promote = compat.AUTOCAST_PROMOTES
    _lists: tuple[set[str], set[str]] = (set(), set())
    white: frozenset[str] = frozenset()
    black: frozenset[str] = frozenset()

    def __getattr__(self, name: str) -> Any:
        return getattr(compat.tracer(), name)

    def _get_amp_op_list(self) -> tuple[set[str], set[str]]:
        return self._lists

    def _set_amp_op_list(self, white: set[str], black: set[str]) -> None:
        self._lists = (set(white), set(black))
        self.white, self.black = (frozenset(map(_kernel_name, names)) for names in self._lists)


_tracer = _Tracer()
_kernel_name = lru_cache(maxsize=None)(compat.kernel_name)


def is_on() -> bool:
    return _tracer._amp_level != Level.O0


def install(patches: Patches) -> None:
    state.is_autocast_on = is_on
    for module in (_auto_cast, compat.module("amp.grad_scaler"), compat.TRACER_FOR_RECOMPUTING):
        patches.around(module, "_dygraph_tracer", _substituting, rebind=False)
    for name in ("_is_gpu_float16_supported", "_is_gpu_bfloat16_supported"):
        patches.redirect(_auto_cast, name, constant(True))
    patches.wrap(_auto_cast, "amp_guard", _wrap_amp_guard)
    if compat.HAS_SCALARS:
        patches.redirect(paddle.amp.AmpScaler, "_update", _with_scalar_scale)
    patches.redirect(paddle.hapi.model.DynamicGraphAdapter, "prepare", _preparing, optional=True)
    patches.redirect(_auto_cast, "amp_initialize", _casting_weights, optional=True)
    for name in ("cast_model_to_fp16", "cast_parameters_to_fp16"):
        patches.wrap(compat.module("static.amp.decorator"), name, _leaving_in_float32, optional=True, rebind=False)


def _substituting(original: Function) -> Function:
    def tracer() -> Any:
        real = original()
        if real is None or sys._getframe(1).f_code not in _CALLERS:
            return real
        return _tracer if (is_on() or default_place.gpu()) and policy.on_cpu() else real

    return tracer


def _wrap_amp_guard(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    name = default_place.gpu()
    if name and (args[0] if args else kwargs.get("enable", True)):
        if report("device", "paddle.amp.auto_cast", name, explicit=False):
            if not paddle.in_dynamic_mode():
                # A graph's casts would lead to kernels that do not exist, so it is built in float32.
                return wrapped(False, *args[1:], **{key: kwargs[key] for key in kwargs if key != "enable"})
            half.expect()
            interception.set_filter(interception.AUTOCAST, _autocast)
    return wrapped(*args, **kwargs)


def _casting_weights(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    if default_place.gpu() and not paddle.in_dynamic_mode():
        return args[0] if args else kwargs["models"]
    return wrapped(*args, **kwargs)


def _leaving_in_float32(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    # A static program keeps its loss scaling, and loses only the casts.
    name = default_place.gpu()
    on_cpu = name and report("device", "paddle.static.amp.decorate", name, explicit=False)
    return set() if on_cpu else wrapped(*args, **kwargs)


def _preparing(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    model = instance.model
    # paddle.Model casts its network only on a GPU build.
    is_left_out = instance._amp_level == "O2" and model.mode == "train" and not compat.CUDA_BUILD
    if is_left_out and default_place.gpu():
        model.network, model._optimizer = paddle.amp.decorate(model.network, model._optimizer, level="O2")


def _with_scalar_scale(wrapped: Any, scaler: Any, args: Any, kwargs: Any) -> Any:
    # After an overflow Paddle calls float() on its scale, of shape [1], and NumPy 2.4 refuses that.
    if not scaler._enable:
        return wrapped()
    scaler._scale = scaler._scale.reshape([])
    try:
        return wrapped()
    finally:
        scaler._scale = scaler._scale.reshape([1])


def _autocast(name: str, operator: Function, args: Any, kwargs: Any) -> Any:
    if not is_on() or name in _UNTOUCHED or half.writes_in_place(name) or not paddle.in_dynamic_mode():
        return operator(*args, **kwargs)
    if name == "linear" and len(args) == 3:
        # Compiled as these two operators, each with a precision of its own.
        product = ops.matmul(args[0], args[1], False, False)
        return product if args[2] is None else ops.add(product, args[2])
    low = paddle.bfloat16 if _tracer._amp_dtype == "bfloat16" else paddle.float16
    inputs = list(placement.tensors_in((*args, *kwargs.values())))
    # A norm's parameters stay in float32, and have no say.
    floats = [tensor for tensor in inputs[: 1 if name in half.NORMS else None] if tensor.dtype in (paddle.float32, low)]
    dtype = _precision(_KERNELS.get(name, name), floats, low)
    # Paddle casts no tensor of the host's.
    casts = {id(each): ops.cast(each, dtype) for each in floats if each.dtype != dtype and placement.of(each) != HOST}
    if not casts:
        return operator(*args, **kwargs)
    args, kwargs = trees.convert((args, kwargs), lambda value: casts.get(id(value), value))
    return operator(*args, **kwargs)


def _precision(kernel: str, floats: list[Any], low: Any) -> Any:
    if kernel in _FLOAT32_ONLY:
        return paddle.float32
    if kernel in _tracer.white:
        return low
    if kernel in _tracer.black or _tracer._amp_level.name == "OD":
        return paddle.float32
    if _tracer._amp_level == Level.O2 and not _tracer._use_promote:
        return low
    return paddle.float32 if any(tensor.dtype == paddle.float32 for tensor in floats) else low
