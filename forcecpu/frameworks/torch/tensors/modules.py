"""`Module.cuda()` and `Module.to()`: one record for the whole model, and no second copy of its weights."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ....rules import scope
from .. import compat
from ..core import devices, placement, tracking
from ..core.devices import gpu_name
from ..core.triggers import first_request, notice, request

Module = torch.nn.Module


def install(patches: Patches) -> None:
    for device_type in ("cuda", "xpu"):
        patches.wrap(Module, device_type, partial(_upload, device_type), optional=True)
    patches.wrap(Module, "to", _to)
    patches.wrap(Module, "to_empty", _to_empty, optional=True)
    patches.redirect(compat.compiled_nn, "_parse_to", _parse_to)
    scope.state.place_weights["torch"] = _place_weights


def tensors_of(module: Any) -> list[Any]:
    found = list(itertools.chain(Module.parameters(module), Module.buffers(module)))
    return found + [
        tensor.grad for tensor in found if isinstance(tensor, torch.nn.Parameter) and tensor.grad is not None
    ]


def move(module: Any, api: str, name: str, dtype: Any, run: Callable[[], Any]) -> Any:
    """Accounts for the upload that `run` is about to make of `module`."""
    tracking.untracked(_account_for, module, api, name, dtype)
    with policy.already_counted():
        return run()


def _account_for(module: Any, api: str, name: str, dtype: Any) -> None:
    tensors, gpu = tensors_of(module), devices.gpu_named(name)
    arriving = [tensor for tensor in tensors if not _is_on(gpu, tensor)]
    if arriving or not tensors:
        nbytes = sum(
            placement.size_of(tensor, dtype if tensor.dtype.is_floating_point else None) or 0 for tensor in arriving
        )
        if request("allocation", api, name, nbytes):
            for tensor in arriving:
                _adopt(tensor, gpu)
                notice(dtype if dtype is not None and tensor.dtype.is_floating_point else tensor.dtype)


def _is_on(gpu: devices.VirtualGpu, tensor: Any) -> bool:
    if not policy.on_cpu():
        return gpu_name(tensor.device) is not None
    return first_request.fired and placement.of(tensor) is gpu


def _adopt(tensor: Any, gpu: devices.VirtualGpu) -> None:
    """Moves a parameter by changing its mark, where nothing else could tell that from a copy."""
    if type(tensor) is not torch.nn.Parameter or tensor.device != devices.CPU:
        return
    storage = placement.storage_of(tensor)
    if storage is not None and placement.is_sole_owner(storage):
        placement.mark_storage(storage, gpu)


def _place_weights(model: Any, tensors: list[Any], asked: str) -> None:
    """A rule has had these loaded onto the CPU in place of the GPU `asked`."""
    gpu = devices.gpu_named(gpu_name(int(asked) if asked.isdecimal() else asked) or "cuda")
    for tensor in tensors:
        placement.mark(tensor, gpu)
    # A pipeline moves its inputs there.
    if tensors and type(getattr(model, "__dict__", {}).get("device")) is devices.Device:
        model.device = devices.device_for[gpu]


def _upload(device_type: str, wrapped: Any, module: Any, args: Any, kwargs: Any) -> Any:
    name = devices.name_for(device_type, args[0] if args else kwargs.get("device")) or device_type
    return move(module, f"torch.nn.Module.{device_type}", name, None, lambda: wrapped(*args, **kwargs))


def _to(wrapped: Any, module: Any, args: Any, kwargs: Any) -> Any:
    target = args[0] if args else kwargs.get("device", kwargs.get("tensor"))
    dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
    if isinstance(target, torch.Tensor):
        target, dtype = target.device, target.dtype
    name = gpu_name(target)
    if name is None:
        return wrapped(*args, **kwargs)
    return move(module, "torch.nn.Module.to", name, dtype, lambda: wrapped(*args, **kwargs))


def _to_empty(wrapped: Any, module: Any, args: Any, kwargs: Any) -> Any:
    name = gpu_name(kwargs.get("device"))
    if name is not None:
        nbytes = sum(placement.size_of(tensor) or 0 for tensor in tensors_of(module))
        if request("allocation", "torch.nn.Module.to_empty", name, nbytes):
            kwargs = {**kwargs, "device": devices.device_for[devices.gpu_named(name)]}
        with policy.already_counted():
            return wrapped(*args, **kwargs)
    return wrapped(*args, **kwargs)


def _parse_to(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The parser behind every `to()` written in Python. It must take integers, and keep a device's identity."""
    target = args[0] if args else kwargs.get("device")
    if first_request.fired and isinstance(target, torch.Tensor):
        device = target.device
    elif where := devices.placement_of(target):
        device = devices.device_for[where]
    elif (name := gpu_name(target)) is not None:
        device = devices.parse(name)
        args, kwargs = ((device, *args[1:]), kwargs) if args else (args, {**kwargs, "device": device})
    else:
        return wrapped(*args, **kwargs)
    return (device, *wrapped(*args, **kwargs)[1:])
