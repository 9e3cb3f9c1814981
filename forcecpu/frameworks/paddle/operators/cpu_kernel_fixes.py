"""CPU kernels whose answer differs from the GPU's by more than rounding. Only the GPU's tensors are put right."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache, partial
from inspect import unwrap
from typing import Any

import numpy as np
import paddle

from ....accounting import policy
from ....patching.patches import Patches
from ...common import trees
from ...common.stubs import Function
from .. import compat
from ..compat import main_ops, operator_name, option, unpatched
from ..core import placement
from ..core.placement import Tensor
from ..core.places import CPUPlace
from ..core.state import before_operators, first_request
from ..precision import half

# A GPU adds in a tree. A CPU adds in a row, and the mean of 16 million tenths comes to 0.115.
_LONG = 2**17
_SUMS = (
    "dist dot frobenius_norm l1_norm logsumexp mean mean_all nll_loss p_norm pool2d pool3d squared_l2_norm sum var"
).split()
# Operators that add along rows and keep them, and how many rows each has.
_ROWS: dict[str, Callable[[Any, tuple[Any, ...]], int]] = {
    "cumsum": lambda x, args: 1 if option(args, 2, "flatten") else compat.numel(x) // max(x.shape),
    "group_norm": lambda x, args: x.shape[0] * option(args, 4, "groups"),
    "instance_norm": lambda x, args: math.prod(x.shape[:2]),
    "layer_norm": lambda x, args: math.prod(x.shape[: option(args, 4, "begin_norm_axis")]),
}
# The CPU's softmax takes no logit to be more than 64 below the largest.
_FLOOR = -63.9

_add, _min, _max, _scale = unpatched.add, unpatched.min, unpatched.max, unpatched.scale
_copy_to = unwrap(Tensor._copy_to)


@before_operators.defers
def install(patches: Patches) -> None:
    for name in _SUMS:
        patches.around(main_ops, operator_name(name), _summing, optional=True)
    for name, count_rows in _ROWS.items():
        patches.around(main_ops, name, partial(_along_rows, count_rows), optional=compat.HAS_FLUID)
    if compat.ONLY_LEGACY_OPS:
        patches.around(compat.base.dygraph.tracer.Tracer, "trace_op", _tracing, stacks=True)
    patches.redirect(main_ops, "log_softmax", _log_softmax)
    patches.redirect(main_ops, operator_name("cross_entropy_with_softmax"), _cross_entropy)
    patches.redirect(main_ops, operator_name("adam_"), _adam)
    patches.redirect(main_ops if hasattr(main_ops, "rnn") else compat.legacy_ops, "rnn", _rnn)


def _applies(value: Any) -> bool:
    return first_request.fired and isinstance(value, Tensor) and placement.on_gpu(value) and policy.on_cpu()


def _summing(original: Function) -> Function:
    def reduce(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        x = _long_input(args, kwargs)
        if x is None:
            return result
        first = result[0] if isinstance(result, (tuple, list)) else result
        if compat.numel(x) < _LONG * compat.numel(first) or first.dtype != paddle.float32:
            return result
        return _in_float64(original, args, kwargs)

    return reduce


def _along_rows(count_rows: Callable[[Any, tuple[Any, ...]], int], original: Function) -> Function:
    def operator(*args: Any, **kwargs: Any) -> Any:
        x = _long_input(args, kwargs)
        if x is None or kwargs.keys() - {"out"} or compat.numel(x) < _LONG * count_rows(x, args):
            return original(*args, **kwargs)
        return _in_float64(original, args, kwargs)

    return operator


def _tracing(original: Function) -> Function:
    """Where there are only legacy operators, GroupNorm takes the tracer's way, and gives it the result to fill in."""

    def trace_op(tracer: Any, type: str, inputs: Any, outputs: Any, attrs: Any, *args: Any, **kwargs: Any) -> Any:
        x = _long_input([inputs["X"]], {}) if type == "group_norm" else None
        if x is None or compat.numel(x) < _LONG * x.shape[0] * attrs["groups"]:
            return original(tracer, type, inputs, outputs, attrs, *args, **kwargs)
        wide = compat.framework._varbase_creator(dtype="float64")
        original(tracer, type, trees.convert(inputs, _doubled), {**outputs, "Y": wide}, attrs, *args, **kwargs)
        dtypes = {"in_dtype": wide.dtype, "out_dtype": x.dtype}
        return original(tracer, "cast", {"X": wide}, {"Out": outputs["Y"]}, dtypes, *args, **kwargs)

    return trace_op


def _long_input(args: Any, kwargs: Any) -> Any:
    x: Any = args[0] if args else kwargs.get("x", kwargs.get("input"))
    is_long = isinstance(x, Tensor) and compat.is_initialized(x) and compat.numel(x) >= _LONG
    return x if is_long and x.dtype == paddle.float32 and _applies(x) and kwargs.get("out") is None else None


def _in_float64(operator: Function, args: Any, kwargs: Any) -> Any:
    return trees.convert(operator(*map(_doubled, args), **trees.convert(kwargs, _doubled)), _single)


def _single(value: Any) -> Any:
    is_double = isinstance(value, Tensor) and value.dtype == paddle.float64 and compat.is_initialized(value)
    return half.cast(value, paddle.float32) if is_double else value


def _doubled(value: Any) -> Any:
    if isinstance(value, Tensor):
        return half.cast(value, paddle.float64) if value.dtype == paddle.float32 else value
    is_single = getattr(value, "name", value) in ("FP32", "FLOAT32", "float32")
    return paddle.float64 if is_single else value


def _log_softmax(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    if kwargs or not _applies(args[0]) or not _reaches(_min, result, _FLOOR):
        return result
    return _corrected(result, _exact_log_softmax(args[0], option(args, 1, "axis", -1)))


def _cross_entropy(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    softmax, loss = wrapped(*args)
    logits, label = args[:2]
    soft_label, use_softmax = option(args, 2, "soft_label", False), option(args, 3, "use_softmax", True)
    ignore_index, axis = option(args, 5, "ignore_index", -100), option(args, 6, "axis", -1)
    if not (use_softmax and _applies(logits)):
        return softmax, loss
    if not (_reaches(_min, softmax, np.exp(_FLOOR)) if soft_label else _reaches(_max, loss, -_FLOOR)):
        return softmax, loss
    logs, labels = _exact_log_softmax(logits, axis), label.numpy()
    if soft_label:
        exact = -(labels * np.where(labels == 0, 0, logs)).sum(axis, keepdims=True)
    else:
        labels = labels.reshape(loss.shape)
        ignored = labels == ignore_index
        exact = np.where(ignored, 0, -np.take_along_axis(logs, np.where(ignored, 0, labels), axis))
    return softmax, _corrected(loss, exact)


def _reaches(extreme: Function, values: Any, bound: float) -> bool:
    if not compat.numel(values):
        return False
    found = extreme(values.detach(), [], False).item()
    # Negated, so that one row's NaN does not hide the others.
    return not (found > bound if extreme is _min else found < bound)


def _exact_log_softmax(logits: Any, axis: int) -> Any:
    values = logits.numpy()
    with np.errstate(invalid="ignore"):
        shifted = values - values.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _corrected(result: Any, exact: Any) -> Any:
    """Adds a constant, because the kernel's gradient is right."""
    values = result.numpy()
    with policy.already_counted():
        return _add(result, Tensor((exact - values).astype(values.dtype), CPUPlace()))


def _rnn(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    # The CPU's kernel leaves the layer's dropout state with a shape and no memory, and copying the layer fails.
    result, x, dropout_state = wrapped(*args), args[0], args[4]
    if _applies(x) and isinstance(dropout_state, Tensor):
        try:
            # With dropout at work it holds the mask, which the backward pass needs.
            _copy_to(dropout_state, CPUPlace(), True)
        except RuntimeError:
            compat.memory_of(dropout_state).set(np.zeros([1], "uint8"), CPUPlace())
    return result


def _adam(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    # For a sparse gradient, the CPU's kernel corrects its moments' bias for the step after this one.
    if not (_applies(args[0]) and compat.is_selected_rows(args[1])):
        return wrapped(*args)
    first = compat.first_beta_power(args)
    powers, betas = args[first : first + 2], [float(option(args, first + 3 + n, f"beta{n}")) for n in (1, 2)]
    if not all(betas) or not _sparse_adam_runs_ahead():
        return wrapped(*args)
    behind = [_scale(power, 1 / beta, 0.0, True) for power, beta in zip(powers, betas)]
    before, swaps = behind[1].item(), dict(zip(map(id, powers), behind))
    # A legacy operator is given them a second time, as its outputs.
    result = wrapped(*(swaps.get(id(value), value) for value in args))
    # A step that overflowed is skipped.
    if behind[1].item() != before:
        for power, beta in zip(powers, betas):
            compat.memory_of(power).set(_scale(power, beta, 0.0, True).numpy(), CPUPlace())
    return result


# The probe takes a step of Adam itself, which must not be corrected. Other threads' steps must be.
_probing = ContextVar("forcecpu_probing", default=False)


def _sparse_adam_runs_ahead() -> bool:
    return not _probing.get() and _probe()


@lru_cache(maxsize=None)
def _probe() -> bool:
    """Adam's first step is as long as its learning rate."""
    token = _probing.set(True)
    try:
        with policy.already_counted(), compat.enable_grad(), paddle.utils.unique_name.guard("forcecpu"):
            table = paddle.nn.Embedding(1, 1, sparse=True, weight_attr=paddle.nn.initializer.Constant(0.0))
            table(paddle.zeros([1], "int64")).backward()
            paddle.optimizer.Adam(1.0, parameters=table.parameters()).step()
            return bool(table.weight.item() > -0.9)
    finally:
        _probing.reset(token)
