"""`torch.cuda.FloatTensor` and its siblings, and `Tensor.type()`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ....queries import answers
from .. import compat
from ..core import devices, overrides, placement
from ..core.triggers import first_request
from . import modules, transfers


class CudaTensorType(type):
    """The class of our stand-ins, which build and recognise tensors as the originals do."""

    original: Any
    host: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        api = f"{cls.__module__}.{cls.__name__}"
        name = devices.gpu_name(kwargs.get("device")) or "cuda"
        rest = {key: value for key, value in kwargs.items() if key != "device"}
        if not policy.on_cpu():
            policy.request("allocation", "torch", api, name, _size_on_host(cls.host, args, rest))
            return cls.original(*args, **kwargs)
        first_request.fire()
        result = cls.host(*args, **rest)
        if placement.of(result):
            return result
        policy.request("allocation", "torch", api, name, placement.size_of(result))
        # The host type shares memory with an array or a tensor that it is given.
        is_fresh = all(isinstance(argument, (int, list, tuple)) for argument in args)
        return (transfers.place if is_fresh else transfers.copy_to)(result, devices.gpu_named(name))

    def __instancecheck__(cls, instance: Any) -> bool:
        if first_request.fired and isinstance(instance, cls.host):
            return placement.of(instance) is not False
        return isinstance(instance, cls.original)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.original, name)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.original

    def __hash__(cls) -> int:
        return hash(cls.original)


# torch.compile recognises a tensor type by the name of its class.
CudaTensorType.__module__, CudaTensorType.__qualname__ = "torch", "tensortype"


def install(patches: Patches) -> None:
    for original in list(compat.tensor_types):
        host = host_type(original)
        if host is not None:
            namespace = {"original": original, "host": host, "__module__": original.__module__}
            stand_in = CudaTensorType(original.__name__, (), namespace)
            patches.set(_resolve(original.__module__), original.__name__, stand_in, rebind=True)
    overrides.patch_method(patches, "type", _wrap_type)
    patches.wrap(torch.nn.Module, "type", _module_type)


def host_type(kind: Any) -> Any:
    """The CPU's tensor type for a CUDA one, given as a class or by name. None for anything else."""
    name = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else kind
    if isinstance(name, str) and name.startswith("torch.cuda.") and name.endswith("Tensor"):
        return _resolve(name.replace(".cuda", "", 1))
    return None


def real(kind: Any) -> Any:
    return kind.original if isinstance(kind, CudaTensorType) else kind


def _resolve(dotted: str) -> Any:
    found = torch
    for part in dotted.split(".")[1:]:
        found = getattr(found, part, None)
    return found


def _size_on_host(host: Any, args: Any, kwargs: Any) -> int | None:
    try:
        return placement.size_of(host(*args, **kwargs))
    except (RuntimeError, TypeError, ValueError):
        return None


def _wrap_type(original: Callable[..., Any]) -> Callable[..., Any]:
    def type(self: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None:
            name = original(self, dtype, *args, **kwargs)
            if not first_request.fired or not isinstance(name, str) or placement.of(self) is False:
                return name
            gpu_name = name.replace(".", ".cuda.", 1)
            return answers.pretend_if_required("torch", "torch.Tensor.type", "cuda", name, gpu_name)
        if isinstance(dtype, torch.dtype):
            result = original(self, dtype, *args, **kwargs)
            return transfers.finish_move(self, result, dtype) if first_request.fired else result
        host = host_type(dtype)
        if host is None:
            result = original(self, dtype, *args, **kwargs)
            # A name may be another tensor's `type()` fed back, which says nothing of its placement.
            target = devices.UNKNOWN if isinstance(dtype, str) and not placement.of(self) else devices.CPU
            return transfers.finish_move(self, result, target) if first_request.fired else result
        # A type names no GPU, so a tensor that is on one stays there.
        origin = placement.of(self)
        gpu = f"cuda:{origin.index}" if isinstance(origin, devices.VirtualGpu) else "cuda"
        result = transfers.upload_converting(self, "torch.Tensor.type", gpu, {"dtype": host.dtype})
        return original(self, real(dtype), *args, **kwargs) if result is None else result

    return type


def _module_type(wrapped: Any, module: Any, args: Any, kwargs: Any) -> Any:
    host = host_type(args[0] if args else kwargs.get("dst_type"))
    if host is None:
        return wrapped(*args, **kwargs)
    return modules.move(module, "torch.nn.Module.type", "cuda", host.dtype, lambda: wrapped(*args, **kwargs))
