"""Inside a sub-model, gives requests for the GPU the CPU, and notes which results would have been on the GPU.

That GPU is a tensor's home. It decides what moves up at the border, what a transfer copies, and what autocast casts.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch

from ....submodels import border
from ...common import trees
from ...common.stubs import Function
from .. import compat
from ..core import autocast_flags, devices, placement, tracking
from ..core.devices import CPU, VirtualGpu
from ..core.placement import Tensor, storage_of
from ..core.state import state
from ..core.triggers import first_autocast
from ..tensors import defaults, factories, legacy

_Base = compat.TensorBase
_HALVES = (torch.float16, torch.bfloat16)
_FACTS = {*tracking.FACTS, "_version", "grad", "numpy", "tolist", "register_hook"} - {"data", "data_ptr"}
_FACTORIES = {path.rpartition(".")[2] for path in (*factories._FROM_DATA, *factories._FROM_NOTHING)}
_WRITERS = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ior__", "__iand__")
_name_of = lru_cache(maxsize=None)(devices.gpu_name)


def real_gpu(tensor: Any) -> str | None:
    return None if compat.is_cpu(tensor) else _name_of(tensor.device)


def home_of(tensor: Any) -> VirtualGpu | None:
    return getattr(storage_of(tensor), "_forcecpu_home", None)


def set_home(tensor: Any, home: VirtualGpu | None) -> Any:
    if (storage := storage_of(tensor)) is not None:
        storage._forcecpu_home = home
    return tensor


def lower(tensor: Any, home: VirtualGpu) -> Any:
    if not compat.is_inferring():
        return set_home(_Base.cpu(tensor), home)
    # A tensor that is made in inference mode has no version.
    with compat.inference_mode(False), torch.no_grad():
        return set_home(_Base.cpu(tensor), home)


class Mode(compat.FunctionMode):
    def __torch_function__(self, function: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        scope, kwargs = border.current(), kwargs or {}
        if scope is None:
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        if name == "__get__":
            name = getattr(function.__self__, "__name__", "")  # type: ignore[attr-defined]
        if name in _FACTS or name == "__set__":
            return function(*args, **kwargs)
        return _SPECIAL.get(name, _operator)(scope, name, function, args, kwargs)


def _operator(scope: border.Scope, name: str, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    tensors = list(trees.find(Tensor, (*args, *kwargs.values()) if kwargs else args))
    if kwargs.get("device") is not None or (not tensors and state.default_was_gpu and name in _FACTORIES):
        home = _asked(scope, kwargs.get("device") or defaults.gpu_name(f"torch.{name}", False))
        if home is None:
            return function(*args, **kwargs)
        kwargs = {**kwargs, "device": CPU}
        # These would share memory with a host tensor or an array, where an upload copies.
        if name in ("as_tensor", "asarray") and not (tensors and home_of(tensors[0])):
            return set_home(function(*args, **kwargs).clone(), home)
    else:
        home = next(filter(None, map(home_of, tensors)), None)
    gpu = devices.gpu_name(getattr(kwargs.get("generator"), "device", None))
    on_gpu = [tensor for tensor in tensors if not compat.is_cpu(tensor) and real_gpu(tensor)]
    if gpu or on_gpu:
        return _mixed(name, function, args, kwargs, tensors, on_gpu, gpu)
    return function(*args, **kwargs) if home is None else _as_on_gpu(name, function, args, kwargs, tensors, home)


def _as_on_gpu(name: str, function: Function, args: Any, kwargs: Any, tensors: list[Any], home: VirtualGpu) -> Any:
    flags = autocast_flags.current() if compat.is_any_autocast_enabled() else None
    if name.startswith("conv") and tensors and (tensors[0].dtype in _HALVES or (flags and flags.gpu)):
        result = _in_float32(function, args, kwargs, flags.gpu_dtype if flags and flags.gpu else tensors[0].dtype)
    elif flags:
        first_autocast.fire()
        result = tracking.run_on(home, function, *args, **kwargs)
    else:
        result = function(*args, **kwargs)
    # The lengths of packed sequences are the host's.
    for tensor in trees.find(Tensor, (result[0] if function in compat.PACKING else result,)):
        if home_of(tensor) is None and not any(placement.shares_memory(tensor, each) for each in tensors):
            set_home(tensor, home)
    return result


def _in_float32(function: Function, args: Any, kwargs: Any, dtype: torch.dtype) -> Any:
    """A CPU takes some sixty times as long for a convolution in half precision."""

    def widened(value: Any) -> Any:
        return value.to(dtype).float() if isinstance(value, Tensor) and value.is_floating_point() else value

    args, kwargs = trees.convert((args, kwargs), widened)
    return function(*args, **kwargs).to(dtype)


def _mixed(
    name: str, function: Function, args: Any, kwargs: Any, tensors: list[Any], on_gpu: list[Any], drawing: str | None
) -> Any:
    """An operator has met the real GPU: in a global, a tied weight or a generator that did not pass the border."""
    gpu = drawing or str(real_gpu(on_gpu[0]))
    home = devices.gpu_named(gpu)
    if len(on_gpu) == len(tensors) and "device" not in kwargs:
        return function(*args, **kwargs)
    writes = name in _WRITERS or (name.endswith("_") and not name.endswith("__")) or "out" in kwargs
    target = next(trees.find(Tensor, (kwargs.get("out"), *args)), None) if writes else None
    if not drawing and (target is None or not real_gpu(target)):
        args, kwargs = trees.convert((args, kwargs), lambda x: lower(x, home) if _is_among(x, on_gpu) else x)
        return _as_on_gpu(name, function, args, kwargs, list(trees.find(Tensor, (args, kwargs))), home)
    args, kwargs = trees.convert((args, kwargs), lambda x: _Base.to(x, gpu) if _is_among(x, tensors) else x)
    result = function(*args, **({**kwargs, "device": gpu} if "device" in kwargs else kwargs))
    if target is not None:
        return result if real_gpu(target) else target.copy_(result)
    return trees.convert(result, lambda x: lower(x, home) if isinstance(x, Tensor) else x)


def _is_among(value: Any, tensors: list[Any]) -> bool:
    return any(value is tensor for tensor in tensors)


def _asked(scope: border.Scope, device: Any) -> VirtualGpu | None:
    """The GPU that `device` names, or that the tensor `device` is or would be on."""
    if isinstance(device, Tensor):
        name = real_gpu(device) or getattr(home_of(device), "name", None)
    else:
        name = devices.gpu_name(device)
    if name is None:
        return None
    if name == "cuda":
        name = f"cuda:{torch.cuda.current_device()}"
    scope.gpu = name
    return devices.gpu_named(name)


def _transfer(scope: border.Scope, name: str, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    source, rest = args[0], args[1:]
    if not isinstance(source, Tensor):
        return function(*args, **kwargs)
    options = {key: value for key, value in kwargs.items() if key in ("dtype", "copy", "memory_format")}
    target = rest[0] if rest else next((kwargs[key] for key in ("device", "tensor", "other") if key in kwargs), None)
    if name in ("cuda", "xpu", "cpu"):
        target = CPU if name == "cpu" else devices.name_for(name, target)
    elif name == "type":
        kind = target or kwargs.get("dtype")
        if not isinstance(kind, type) and not isinstance(kind, str):
            return _operator(scope, name, function, args, kwargs)
        host_type = legacy.host_type(kind)
        target, options = "cuda" if host_type else CPU, {"dtype": torch.empty(0).type(host_type or kind).dtype}
    elif target is None or isinstance(target, torch.dtype):
        return _operator(scope, name, function, args, kwargs)
    elif isinstance(target, Tensor):
        options.update(zip(("dtype", "non_blocking", "copy"), (target.dtype, *rest[1:])))
    else:
        options.update(zip(("dtype", "non_blocking", "copy"), rest[1:]))
    home = _asked(scope, target)
    if home is None and not devices.is_host(target.device if isinstance(target, Tensor) else target):
        return function(*args, **kwargs)
    options.pop("non_blocking", None)
    options["copy"] = options.get("copy", False) or home is not home_of(source)
    if home is not None and real_gpu(source) == home.name and not devices.placement_of(target) and name != "type_as":
        # It is where it was asked to be, and a copy would not see later changes.
        return function(*args, **kwargs)
    return set_home(_Base.to(source, CPU, **options), home)


def _device(scope: border.Scope, name: str, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """The CPU, as an object that leads back to the home when the program passes it on."""
    home = home_of(args[0])
    return function(*args) if home is None else devices.device_for[home]


def _parse_to(scope: border.Scope, name: str, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    device, *rest = function(*args, **kwargs)
    home = _asked(scope, args[0] if args else kwargs.get("device"))
    return (device if home is None else devices.device_for[home], *rest)


def _uncounted(scope: border.Scope, name: str, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    if not isinstance(args[0], torch.nn.Parameter):
        scope.has_uncounted_changes = True
    return function(*args, **kwargs)


_SPECIAL: dict[str, Function] = {
    **dict.fromkeys(("to", "cuda", "xpu", "cpu", "type", "type_as"), _transfer),
    **dict.fromkeys(("data", "data_ptr"), _uncounted),
    "device": _device,
    "_parse_to": _parse_to,
}
