"""`torch.cuda.FloatTensor` and its siblings, and `Tensor.type()`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ....accounting import policy
from ....introspection import frames
from ....patching import c_types
from ....patching.patches import Patches
from ....queries import answers
from .. import compat
from ..core import devices, overrides, placement
from ..core.tracking import untracked
from ..core.triggers import first_request
from . import modules, transfers

_HostType: Any = type(torch.FloatTensor)
_is_instance = vars(_HostType)["__instancecheck__"]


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
        if any(isinstance(argument, torch.Tensor) for argument in args) and placement.of(result):
            return result
        policy.request("allocation", "torch", api, name, placement.size_of(result))
        # The host type shares memory with an array or a tensor that it is given.
        is_fresh = all(isinstance(argument, (int, list, tuple)) for argument in args)
        return (transfers.place if is_fresh else transfers.copy_to)(result, devices.gpu_named(name))

    def __instancecheck__(cls, instance: Any) -> bool:
        if first_request.fired and _is_instance(cls.host, instance):
            return bool(placement.of(instance)) and _answer("isinstance", False, True)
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
    first_request.add(patches, lambda late: c_types.patch_methods(late, _HostType, __instancecheck__=_is_host_instance))


def _is_host_instance(kind: Any, instance: Any) -> bool:
    return _is_instance(kind, instance) and (not placement.of(instance) or _answer("isinstance", True, False))


def _answer(api: str, cpu_answer: Any, gpu_answer: Any) -> Any:
    frame = frames.caller()
    if frames.owner(frame) == frames.FRAMEWORK:
        return cpu_answer
    return answers.answer_for_gpu_tensor("torch", api, "cuda", cpu_answer, gpu_answer, frame)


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
        if dtype is not None:
            return untracked(_convert, original, self, dtype, args, kwargs)
        name = untracked(lambda: original(self, dtype, *args, **kwargs))
        if first_request.fired and isinstance(name, str) and placement.of(self):
            return _answer("torch.Tensor.type", name, name.replace(".", ".cuda.", 1))
        return name

    return type


def _convert(original: Callable[..., Any], tensor: Any, kind: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    host = host_type(kind)
    if host is None:
        # torch is told the CPU's name for every tensor, so feeding one back moves nothing.
        stays = isinstance(kind, torch.dtype) or (isinstance(kind, str) and frames.called_by_framework())
        return transfers.move("", None if stays else devices.CPU, original, tensor, (kind, *args), kwargs)
    # A type names no GPU, so a tensor that is on one stays there.
    origin = placement.of(tensor)
    result = transfers.upload(tensor, "torch.Tensor.type", origin.name if origin else "cuda", {"dtype": host.dtype})
    return original(tensor, real(kind), *args, **kwargs) if result is None else result


def _module_type(wrapped: Any, module: Any, args: Any, kwargs: Any) -> Any:
    host = host_type(args[0] if args else kwargs.get("dst_type"))
    if host is None:
        return wrapped(*args, **kwargs)
    return modules.move(module, "torch.nn.Module.type", "cuda", host.dtype, lambda: wrapped(*args, **kwargs))
