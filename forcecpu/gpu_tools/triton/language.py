"""Switches `triton.language` over to the interpreter for one launch, and serves the rewritten kernels."""

# mypy: disable-error-code="import-not-found"
from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra.cuda import libdevice
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from . import arithmetic, source
from .arithmetic import Handle, builder

_ABSENT = object()
_SCALARS = (bool, int, float)
_TYPES = {"bool": "int1", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"}
# What Triton's built-in functions take to build with. It was the builder until Triton 3.4.
_SEMANTIC = getattr(interpreter, "interpreter_semantic", None)
_CONTEXT = {"_builder": builder} if _SEMANTIC is None else {"_semantic": _SEMANTIC}

# The interpreter has one builder, and works by changing the modules themselves.
_lock = threading.RLock()
# By the id of each function that the interpreter replaces, for a kernel that imported it by name.
_replaced: dict[int, Any] = {}


@contextmanager
def interpreting() -> Iterator[Any]:
    with _lock, np.errstate(all="ignore"):
        changes = _changes()
        before = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name, _ in changes]
        try:
            _assign(changes)
            yield builder
        finally:
            _assign(before)


def _assign(changes: list[tuple[Any, str, Any]]) -> None:
    for owner, name, value in changes:
        if value is not _ABSENT:
            setattr(owner, name, value)
        elif name in vars(owner):
            delattr(owner, name)


@functools.lru_cache(maxsize=None)
def _changes() -> list[tuple[Any, str, Any]]:
    """The interpreter's own changes and our repairs. Its search for them is too slow to repeat at each call."""
    classes = [each for each in vars(tl.core).values() if isinstance(each, type)]
    before = {owner: dict(vars(owner)) for owner in (tl, tl.core, tl.math, *classes)}
    # Some releases patch only the one of these two that a kernel's module has imported.
    for module in (tl, tl.core):
        interpreter._patch_lang(SimpleNamespace(__globals__={"tl": module}))
    changes = {
        (owner, name): value
        for owner, earlier in before.items()
        for name, value in vars(owner).items()
        if earlier.get(name, _ABSENT) is not value
    }
    _assign([(owner, name, before[owner].get(name, _ABSENT)) for owner, name in changes])
    changes.update({(module, "range"): _range for module in (tl, tl.core)})
    for (owner, name), value in changes.items():
        if not isinstance(owner, type):
            _replaced[id(before[owner].get(name, _ABSENT))] = value
    _replaced.update({id(range): _range, id(min): _extreme(min, "minimum"), id(max): _extreme(max, "maximum")})
    methods = {name: each for name, each in vars(tl.tensor).items() if isinstance(each, JITFunction)}
    changes.update({(tl.tensor, name): functools.partialmethod(_method, each) for name, each in methods.items()})
    changes[tl.tensor, "__index__"] = lambda tensor: tensor.handle.data.item()
    changes[tl.tensor, "T"] = property(lambda tensor: tl.trans(tensor))
    changes[JITFunction, "__call__"] = _call
    changes[interpreter.ReduceOps, "generic_reduce"] = _combining(interpreter.ReduceOps.generic_reduce)
    changes[interpreter.ScanOps, "generic_scan"] = _combining(interpreter.ScanOps.generic_scan)
    return [(owner, name, value) for (owner, name), value in changes.items()] + arithmetic.repairs()


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return source.function_of(function)(*args, **kwargs)


def _method(tensor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _call(function, tensor, *args, **kwargs)


def _combining(original: Callable[..., Any]) -> Callable[..., Any]:
    def combine(operation: Any, inputs: Any) -> Any:
        operation.combine_fn = SimpleNamespace(fn=source.function_of(operation.combine_fn))
        return original(operation, inputs)

    return combine


def argument(parameter: Any, value: Any) -> Any:
    """A kernel's argument as a compiled kernel sees it."""
    if parameter.is_constexpr:
        return value.value if isinstance(value, tl.constexpr) else value
    declared = getattr(parameter, "annotation_type", "")
    if isinstance(value, _SCALARS) and declared and declared[0] != "*" and declared not in ("i1", "u1"):
        return _scalar(value, tl.dtype({"i": "int", "u": "uint"}.get(declared[0], declared[0]) + declared[1:]))
    return _passed(value)


def _passed(value: Any) -> Any:
    if isinstance(value, _SCALARS):
        return _scalar(
            value, tl.float32 if isinstance(value, float) else _type_of(value, tl.int32, tl.int64, tl.uint64)
        )
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(_passed, value))
    if hasattr(value, "data_ptr"):
        name = str(value.dtype).rpartition(".")[2]
        element = value.dtype if isinstance(value.dtype, tl.dtype) else getattr(tl, _TYPES.get(name, name))
        pointer = tl.pointer_type(element)
        return tl.tensor(Handle(np.array([value.data_ptr()], np.uint64), pointer), pointer)
    return value.value if isinstance(value, tl.constexpr) else interpreter._implicit_cvt(value)


def _type_of(value: int, *integers: Any) -> Any:
    if isinstance(value, bool):
        return tl.int1
    limits = ((each, np.iinfo(arithmetic.numpy_type(each))) for each in integers)
    return next(each for each, limit in limits if limit.min <= value <= limit.max)


def _scalar(value: Any, dtype: Any) -> Any:
    if dtype.is_floating():
        return tl.tensor(arithmetic.narrow(np.array([value], np.float64), dtype), dtype)
    return tl.tensor(Handle(np.array([value], arithmetic.numpy_type(dtype)), dtype), dtype)


def _range(*bounds: Any, step: Any = None, **options: Any) -> Iterator[Any]:
    """A loop's variable is a tensor, unless the loop is a `static_range`."""
    given = [each for each in (*bounds, options.get("arg2"), step) if each is not None]
    given = [0, *given] if step is not None and len(given) == 2 else given
    is_long = any(getattr(each, "dtype", tl.int32).int_bitwidth == 64 for each in map(assigned, given))
    return (_scalar(index, tl.int64 if is_long else tl.int32) for index in range(*given))


def _extreme(builtin: Callable[..., Any], name: str) -> Callable[..., Any]:
    def extreme(*values: Any) -> Any:
        has_tensor = any(isinstance(each, tl.tensor) for each in values)
        return functools.reduce(getattr(tl, name), values) if has_tensor else builtin(*values)

    return extreme


def resolve(function: Any) -> Any:
    """What a kernel's call of `function` has to run."""
    if id(function) in _replaced:
        return _replaced[id(function)]
    # This module's functions are empty, and the compiler takes those of the GPU's vendor.
    if getattr(function, "__module__", None) == "triton.language.extra.libdevice":
        function = getattr(libdevice, function.__name__)
    method = getattr(getattr(function, "__func__", None), "__code__", None)
    takes_context = tl.core.is_builtin(function) or (method is not None and _CONTEXT.keys() & method.co_varnames)
    return functools.partial(function, **_CONTEXT) if takes_context else function


def assigned(value: Any) -> Any:
    """A number becomes a tensor when it is assigned to a variable."""
    value = value.value if isinstance(value, tl.constexpr) else value
    if not isinstance(value, _SCALARS):
        return value
    if isinstance(value, float):
        is_single = not 0 < abs(value) < 2**-126 and not 2**128 <= abs(value) < float("inf")
        return _scalar(value, tl.float32 if is_single else tl.float64)
    return _scalar(value, _type_of(value, tl.int32, tl.uint32, tl.int64, tl.uint64))


def unpacked(values: Any) -> list[Any]:
    return list(map(assigned, values))


def value_of(constant: Any) -> Any:
    """Constants are plain values here."""
    return getattr(constant, "value", constant)


def logical(is_or: bool, *operands: Callable[[], Any]) -> Any:
    """`and` and `or` work on each element of a tensor, and stop early only at a constant."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) is is_or:
            return value
    return functools.reduce(tl.tensor.logical_or if is_or else tl.tensor.logical_and, tensors) if tensors else value


def negated(value: Any) -> Any:
    return value.__not__() if isinstance(value, tl.tensor) else not value
