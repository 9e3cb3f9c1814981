"""`Tensor.to`, `.cuda`, `.cpu` and their kin. A move to another device copies, and any other does not."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..core import devices, overrides, placement
from ..core.devices import CPU, Placement, gpu_name, gpu_named
from ..core.placement import PLAIN, Block, Tensor, mark, thread, untyped_storage
from ..core.tracking import untracked
from ..core.triggers import REDUCED, first_request, notice, request

_dtype = torch.dtype
_clone = compat.TensorBase.clone
_is_cpu = compat.is_cpu
_to = compat.TensorBase.to
_request = policy.request
_TEMPORARY = compat.REFERENCES_TO_TEMPORARY


def install(patches: Patches) -> None:
    overrides.patch_method(patches, "to", _wrap_to)
    overrides.patch_method(patches, "cuda", _uploader("cuda"))
    overrides.patch_method(patches, "xpu", _uploader("xpu"))
    overrides.patch_method(patches, "cpu", _wrap_cpu)
    first_request.add(patches, lambda late: overrides.patch_method(late, "type_as", _wrap_type_as))


def copy_to(tensor: Any, where: Placement, **options: Any) -> Any:
    """A copy of `tensor` that is placed `where`."""
    return untracked(lambda: place(_copy(tensor, options), where))


def _copy(tensor: Any, options: dict[str, Any]) -> Any:
    # `jit.trace` compares two runs, so the first upload has to use the operator that later ones do.
    if not options and type(tensor) is Tensor and _is_cpu(tensor):
        return _clone(tensor)
    return _to(tensor, CPU, **{**options, "copy": True})


def place(result: Any, where: Placement) -> Any:
    """Gives a new tensor its placement."""
    if isinstance(result, Tensor):
        mark(result, where)
        if result.dtype in REDUCED:
            notice(result.dtype)
    return result


def upload(tensor: Any, api: str, name: str, options: dict[str, Any]) -> Any:
    """`tensor` on the GPU `name`, converted by the `options` of `to`. None means that the request is not redirected."""
    gpu = gpu_named(name)
    if placement.of(tensor) is gpu and policy.on_cpu():
        first_request.fire()
        # While torch compiles, `to` with a device copies.
        return place(_to(tensor, CPU, **options) if options or not _is_cpu(tensor) else tensor, gpu)
    if not policy.on_cpu() and gpu_name(tensor.device) is not None:
        return None
    if not request("allocation", api, name, placement.size_of(tensor, options.get("dtype"))):
        return None
    return copy_to(tensor, gpu, **options)


def _upload_as_it_is(tensor: Any, api: str, name: str) -> Any:
    """This is the hot path of a program written for a GPU, so `upload` is spelled out."""
    gpu, result = gpu_named(name), None
    if first_request.fired and type(tensor) is Tensor and thread.running is None:
        with placement.without_overrides():
            try:
                where, nbytes = untyped_storage(tensor)._forcecpu_gpu, tensor.nbytes
            except (RuntimeError, AttributeError):
                # A tensor without a storage or a plain size, or an old torch.
                nbytes = None
            if nbytes is not None and _is_cpu(tensor):
                if where is gpu:
                    return tensor
                if not _request("allocation", "torch", api, name, nbytes, True, 3):
                    return None
                storage, dtype = untyped_storage(result := _clone(tensor)), tensor.dtype
    if result is None:
        return untracked(upload, tensor, api, name, {})
    storage._forcecpu_gpu, storage._forcecpu_block = gpu, Block(gpu, nbytes)
    if dtype in REDUCED:
        notice(dtype)
    return result


def _uploader(device_type: str) -> Callable[[Function], Function]:
    api = f"torch.Tensor.{device_type}"

    def make(original: Function) -> Function:
        def to_gpu(self: Any, *args: Any, **kwargs: Any) -> Any:
            name: str | None = device_type
            if args or kwargs:
                name = devices.name_for(device_type, args[0] if args else kwargs.get("device"))
            if name is None:
                result = None
            elif "memory_format" in kwargs:
                result = untracked(upload, self, api, name, {"memory_format": kwargs["memory_format"]})
            else:
                result = _upload_as_it_is(self, api, name)
            return untracked(lambda: original(self, *args, **kwargs)) if result is None else result

        return to_gpu

    return make


def _wrap_cpu(original: Function) -> Function:
    def cpu(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not first_request.fired:
            return original(self, *args, **kwargs)
        # Nobody could tell a copy of `model(x)` from the tensor itself.
        if sys.getrefcount(self) == _TEMPORARY and type(self) is Tensor and not (args or kwargs) and _release(self):
            return self
        return untracked(move, "torch.Tensor.cpu", CPU, original, self, args, kwargs)

    return cpu


def _release(tensor: Any) -> bool:
    """Moves a tensor to the host by changing its mark, if nothing else can reach its memory."""
    with placement.without_overrides():
        try:
            storage = untyped_storage(tensor)
        except RuntimeError:
            return False
        if not (_is_cpu(tensor) and tensor._use_count() == 1 and placement.is_sole_owner(storage)):
            return False
    storage._forcecpu_gpu, storage._forcecpu_block = False, None
    return True


def _wrap_to(original: Function) -> Function:
    def to(self: Any, *args: Any, **kwargs: Any) -> Any:
        target = args[0] if args else kwargs.get("device")
        if type(target) is _dtype:
            if not (first_request.fired or kwargs or target in REDUCED):
                return original(self, *args)
        elif target is not None and (name := gpu_name(target)) is not None:
            options = _options(args, kwargs) if len(args) + len(kwargs) > 1 + ("non_blocking" in kwargs) else {}
            if options:
                result = untracked(upload, self, "torch.Tensor.to", name, options)
            else:
                # torch words the error for a malformed call.
                result = None if options is None else _upload_as_it_is(self, "torch.Tensor.to", name)
            return untracked(lambda: original(self, *args, **kwargs)) if result is None else result
        if first_request.fired:
            return untracked(move, "torch.Tensor.to", kwargs.get("tensor", target), original, self, args, kwargs)
        result = original(self, *args, **kwargs)
        if type(result) in PLAIN and result.dtype in REDUCED:
            notice(result.dtype)
        return result

    return to


def _wrap_type_as(original: Function) -> Function:
    def type_as(self: Any, other: Any) -> Any:
        if not first_request.fired:
            return original(self, other)
        return untracked(move, "torch.Tensor.type_as", other, original, self, (other,), {})

    return type_as


def move(api: str, target: Any, original: Function, source: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Carries out a call that torch sees as staying on the CPU. `target` is a tensor, a dtype or a device of no GPU."""
    result = original(source, *args, **kwargs)
    origin = placement.of(source)
    if isinstance(target, Tensor):
        destination = placement.of(target)
    else:
        destination = origin if target is None or type(target) is _dtype else False
    if result is source and destination is origin:
        return result
    if not isinstance(result, Tensor):
        return result
    if destination is not origin:
        if destination:
            request("allocation", api, destination.name, placement.size_of(result))
        if placement.shares_memory(result, source):
            return copy_to(result, destination)
    return place(result, destination)


def _options(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of `to(device, ...)` that matter on a CPU, by name. None if the call is malformed."""
    positional = dict(zip(("device", "dtype", "non_blocking", "copy"), args))
    if len(args) > len(positional) or not positional.keys().isdisjoint(kwargs):
        return None
    options = {**positional, **kwargs}
    return {key: value for key, value in options.items() if key not in ("device", "non_blocking") and value is not None}
