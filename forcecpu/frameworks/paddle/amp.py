"""Automatic mixed precision, which Paddle switches off on a CPU.

Its own code runs as on a card, against a stand-in for the tracer. The real tracer never hears of it, because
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

from ...accounting import policy
from ...patching.patches import Patches
from . import default, half, operators, sides
from .reporting import report

Function = Callable[..., Any]
Level = core.AmpLevel

_auto_cast = sys.modules["paddle.amp.auto_cast"]
# Those that switch autocast on and off, and those that must repeat a forward pass under the same settings.
_CALLERS = {
    "paddle.amp.auto_cast": ("amp_guard", "amp_decorate", "is_autocast_enabled", "get_autocast_dtype"),
    "paddle.amp.grad_scaler": ("__init__",),
    "paddle.distributed.fleet.recompute.recompute": ("forward", "_recompute_without_reentrant"),
}
_ON_CARD = SimpleNamespace(is_gpu_place=lambda: True, is_xpu_place=lambda: False, is_custom_place=lambda: False)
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
_UNTOUCHED = half.VIEWS | operators.FACTORIES


class _Tracer(threading.local):
    """Keeps the autocast settings to itself, and leaves everything else to the real tracer."""

    _expected_place = _ON_CARD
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
    patches.wrap(_auto_cast, "amp_guard", _guarding)
    patches.around(paddle.amp.AmpScaler, "_update", _with_scalar_scale)


def _substituting(original: Function) -> Function:
    def tracer() -> Any:
        real = original()
        caller = sys._getframe(1)
        if real is None or caller.f_code.co_name not in _CALLERS.get(caller.f_globals.get("__name__", ""), ()):
            return real
        return _tracer if policy.redirecting and (is_on() or default.card()) else real

    return tracer


def _guarding(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = default.card()
    if name and (args[0] if args else kwargs.get("enable", True)):
        if report("device", "paddle.amp.auto_cast", name, explicit=False):
            operators.expect_half()
            operators.set_filter(operators.AUTOCAST, _autocast)
    return wrapped(*args, **kwargs)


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
    inputs = list(sides.tensors_in((*args, *kwargs.values())))
    # A norm's parameters stay in float32, and have no say.
    floats = [tensor for tensor in inputs[: 1 if name in half.NORMS else None] if tensor.dtype in (paddle.float32, low)]
    dtype = _precision(_KERNELS.get(name, name), floats, low)
    casts = {id(tensor): _C_ops.cast(tensor, dtype) for tensor in floats if tensor.dtype != dtype}
    if not casts:
        return operator(*args, **kwargs)
    args, kwargs = half.convert((args, kwargs), lambda value: casts.get(id(value), value))
    return operator(*args, **kwargs)


def _precision(kernel: str, floats: list[Any], low: Any) -> Any:
    if kernel in _tracer.white:
        return low
    if kernel in _tracer.black or _tracer._amp_level == Level.OD:
        return paddle.float32
    if _tracer._amp_level == Level.O2 and not _tracer._use_promote:
        return low
    return paddle.float32 if any(tensor.dtype == paddle.float32 for tensor in floats) else low
