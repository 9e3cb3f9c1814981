"""Repairs the interpreter's arithmetic. It keeps bfloat16 and float8 as integers, and would compute with their bits."""

# mypy: disable-error-code="import-not-found"
from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from . import libdevice

Handle = interpreter.TensorHandle
builder = interpreter.interpreter_builder
numpy_type = interpreter._get_np_dtype

_ELEMENTWISE = ("binary_op", "unary_op", "ternary_op", "create_erf", "create_rsqrt")
# The bits of the largest finite value of the two kinds of float8 that NVIDIA's GPUs have.
_LARGEST = {"fp8e4nv": 0x7E, "fp8e5": 0x7B}


def repairs() -> list[tuple[Any, str, Any]]:
    """Each is an owner, a name and its value while a kernel runs."""
    _check_memory()
    own = {name: _in_float32(getattr(builder, name)) for name in _ELEMENTWISE if hasattr(builder, name)}
    own.update(
        cast_impl=_cast,
        create_fp_to_fp=_cast,
        create_fma=_fma,
        create_dot=_dot,
        create_atomic_rmw=_atomic,
        create_extern_elementwise=_extern,
        create_inline_asm=_assembly,
        get_int1_ty=lambda: tl.int1,
        get_all_ones_value=lambda dtype: Handle(~np.zeros(1, numpy_type(dtype)), dtype.scalar),
        get_bf16=lambda value: narrow(np.array([value]), tl.bfloat16),
    )
    found = [(builder, name, function) for name, function in own.items()]
    if hasattr(builder.options, "sanitize_overflow"):
        # It computes every integer twice, for a check that only debug mode makes.
        found.append((builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False)))
    if hasattr(interpreter, "_mxfp_value_handle_to_float32"):
        found.append((interpreter, "_mxfp_value_handle_to_float32", lambda handle: _widen(handle).data))
    for owner, names in ((interpreter.ReduceOps, ("sum", "min_max")), (interpreter.ScanOps, ("cumsum", "cumprod"))):
        found += [(owner, name, _reducing(getattr(owner, name))) for name in names]
    return found


def _check_memory() -> None:
    """A Triton that was built before NumPy 2 misreads the size of its elements, in silence."""
    data = np.array([1, 2], np.float32)
    pointers = Handle(data.ctypes.data + np.array([4, 0], np.uint64), tl.pointer_type(tl.float32))
    if builder.create_load(pointers, None, None, False).data.tolist() != [2, 1]:
        raise NotImplementedError(f"this Triton with NumPy {np.__version__}; install numpy<2, or Triton 3.2 or later")


def _is_short(handle: Any) -> bool:
    # The result of a comparison has its operands' type, and booleans for data.
    is_float = isinstance(handle, Handle) and handle.dtype.scalar.is_floating() and handle.data.dtype.kind != "b"
    return is_float and handle.dtype.scalar.primitive_bitwidth < 32


def _widen(handle: Any) -> Any:
    if not _is_short(handle):
        return handle
    dtype, data = handle.dtype.scalar, handle.data
    if dtype.is_bf16():
        return Handle((data.astype(np.uint32) << np.uint32(16)).view(np.float32), tl.float32)
    return Handle(data.astype(np.float32) if dtype.is_fp16() else _float8_values(dtype.name)[data], tl.float32)


def narrow(data: Any, dtype: Any, toward_zero: bool = False) -> Any:
    """Rounds to a floating type: to the nearest value, and on a tie to the even one."""
    if dtype.is_bf16():
        bits = data.astype(np.float32).view(np.uint32)
        rounded = (bits if toward_zero else bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
        return Handle(np.where(np.isnan(data), 0x7FFF, rounded).astype(np.uint16), dtype)
    if dtype.primitive_bitwidth == 8:
        return Handle(_to_float8(data, dtype.name, toward_zero), dtype)
    result = data.astype(numpy_type(dtype))
    if toward_zero:
        result = np.where(np.abs(result) > np.abs(data), np.nextafter(result, np.zeros_like(result)), result)
    return Handle(result, dtype)


@lru_cache(maxsize=None)
def _float8_values(name: str) -> Any:
    if name not in _LARGEST:
        raise NotImplementedError(f"the type {name}")
    if name == "fp8e5":
        return (np.arange(256, dtype=np.uint16) << 8).view(np.float16).astype(np.float32)
    exponents, fractions = np.divmod(np.arange(127), 8)
    values = [*np.where(exponents, (8 + fractions) * 2.0 ** (exponents - 10), fractions * 2.0**-9), np.nan]
    return np.concatenate([values, np.negative(values)]).astype(np.float32)


def _to_float8(data: Any, name: str, toward_zero: bool) -> Any:
    """As on a GPU, what is too large becomes the largest finite value."""
    values, size = _float8_values(name)[: _LARGEST[name] + 1], np.abs(data)
    below = np.searchsorted(values, size, "right") - 1
    above = np.minimum(below + 1, len(values) - 1)
    middle = (values[below] + values[above]) / 2
    bits = below if toward_zero else np.where((size > middle) | ((size == middle) & (below % 2 == 1)), above, below)
    return (np.where(np.isnan(data), 0x7F, bits) | np.signbit(data) * 0x80).astype(np.uint8)


def _in_float32(operation: Callable[..., Any]) -> Callable[..., Any]:
    def compute(*operands: Any) -> Any:
        short = [each for each in operands if _is_short(each)]
        result = operation(*map(_widen, operands)) if short else operation(*operands)
        if result.data.dtype.kind == "b":
            return Handle(result.data, tl.int1)
        return narrow(result.data, short[0].dtype.scalar) if short else result

    return compute


def _cast(handle: Any, to: Any, rounding: Any = None) -> Any:
    data, dtype = _widen(handle).data, to.scalar
    if dtype.is_floating():
        return narrow(data, dtype, "RTZ" in str(rounding))
    if data.dtype.kind == "f" and not dtype.is_bool():
        return Handle(libdevice.to_integer(data, numpy_type(dtype)), dtype)
    return Handle(data.astype(numpy_type(dtype)), dtype)


def _fma(x: Any, y: Any, z: Any) -> Any:
    return narrow(_widen(x).data.astype(np.float64) * _widen(y).data + _widen(z).data, z.dtype.scalar)


def _dot(a: Any, b: Any, total: Any, *precision: Any) -> Any:
    start = _widen(total).data
    result = np.matmul(_widen(a).data, _widen(b).data, dtype=start.dtype) + start
    return narrow(result, total.dtype.scalar) if _is_short(total) else Handle(result, total.dtype.scalar)


def _reducing(original: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy would add float16 up one by one in float16, which loses far more than a GPU's tree does."""

    def reduce(operation: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_short(tensor.handle):
            return original(operation, tensor, *args, **kwargs)

        def narrowed(result: Any) -> Any:
            if not result.dtype.is_floating():
                return result
            return operation.to_tensor(narrow(result.handle.data, dtype).data.reshape(_shape(result)), dtype)

        dtype = tensor.dtype
        results = original(operation, operation.to_tensor(_widen(tensor.handle).data, tl.float32), *args, **kwargs)
        return type(results)(map(narrowed, results)) if isinstance(results, (list, tuple)) else narrowed(results)

    return reduce


def _shape(tensor: Any) -> tuple[int, ...]:
    return tensor.handle.data.shape if tensor.type.is_block() else ()


def _atomic(operation: Any, pointers: Any, values: Any, mask: Any, *ordering: Any) -> Any:
    """Programs run one after another, so a sum of short floats needs only to take repeated addresses in turn."""
    if not _is_short(values) or "FADD" not in str(operation):
        return type(builder).create_atomic_rmw(builder, operation, pointers, values, mask, *ordering)
    waiting = np.broadcast_to(mask.data, pointers.data.shape).copy()
    old = np.zeros_like(values.data)
    while waiting.any():
        places = np.flatnonzero(waiting)
        turn = np.zeros_like(waiting)
        turn.flat[places[np.unique(pointers.data.flat[places], return_index=True)[1]]] = True
        found = builder.create_masked_load(pointers, Handle(turn, tl.int1), None, None, None, False)
        builder.create_masked_store(pointers, builder.create_fadd(found, values), Handle(turn, tl.int1), None, None)
        old, waiting = np.where(turn, found.data, old), waiting & ~turn
    return Handle(old, values.dtype.scalar)


def _extern(library: str, path: str, symbol: str, operands: list[Any], to: Any, is_pure: bool) -> Any:
    dtype = to.scalar
    return Handle(libdevice.compute(symbol, [each.data for each in operands], numpy_type(dtype)), dtype)


def _assembly(text: str, *rest: Any) -> None:
    raise NotImplementedError(f"inline assembly: {' '.join(text.split())[:60]}")
