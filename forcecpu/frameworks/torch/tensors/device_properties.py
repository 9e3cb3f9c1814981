"""What a tensor or a storage says about where it is: `device`, `is_cuda`, `is_cpu` and `get_device()`."""

from __future__ import annotations

from sys import _getframe
from typing import Any

from ....introspection import frames
from ....patching.patches import Patches
from ....queries import answers
from ...common.stubs import Function
from .. import compat
from ..core import devices, overrides, placement, tracking
from ..core.devices import CPU
from ..core.triggers import first_request


def install_hidden(patches: Patches) -> None:
    overrides.patch_property(patches, "is_cuda", _is_cuda)


@first_request.defers
def install(patches: Patches) -> None:
    overrides.patch_property(patches, "device", _device)
    if hasattr(placement.Tensor, "is_cpu"):
        overrides.patch_property(patches, "is_cpu", _is_cpu)
    overrides.patch_method(patches, "get_device", _get_device)
    for kind in _storage_classes():
        patches.set(kind, "device", _storage_device(kind.device))
        patches.set(kind, "is_cuda", _storage_is_cuda(kind.is_cuda))


def asked_by_program() -> bool:
    """Whether the caller's caller is the user's code or a library's."""
    return frames.owner(_getframe(2)) >= frames.LIBRARY


def _real(read: Function, tensor: Any) -> Any:
    """The mode has no use for these facts, and a subclass may have its own."""
    if type(tensor) not in placement.PLAIN:
        return tracking.untracked(read, tensor)
    with placement.without_overrides():
        return read(tensor)


def _is_cuda(read: Function) -> Function:
    def is_cuda(tensor: Any) -> Any:
        real = _real(read, tensor) if first_request.fired else read(tensor)
        if real is not False or not asked_by_program():
            return real
        gpu = first_request.fired and placement.of(tensor)
        would_be = bool(gpu and gpu.type == "cuda")
        return answers.is_on_gpu("torch", "torch.Tensor.is_cuda", "cuda", would_be, _getframe(1))

    return is_cuda


def _is_cpu(read: Function) -> Function:
    def is_cpu(tensor: Any) -> Any:
        real = _real(read, tensor)
        if real is not True or not asked_by_program() or not (gpu := placement.of(tensor)):
            return real
        return answers.answer_for_gpu_tensor("torch", "torch.Tensor.is_cpu", gpu.type, True, False, _getframe(1))

    return is_cpu


def _device(read: Function) -> Function:
    def device(tensor: Any) -> Any:
        real = _real(read, tensor)
        if type(real) is not devices.Device or not devices.equal(real, CPU):
            return real
        return devices.device_for[placement.of(tensor)]

    return device


def _get_device(original: Function) -> Function:
    def get_device(tensor: Any) -> Any:
        index = _real(original, tensor)
        if index == -1 and first_request.fired and asked_by_program() and (gpu := placement.of(tensor)):
            return gpu.index
        return index

    return get_device


def _storage_classes() -> set[Any]:
    if compat.TypedStorage is not compat.Storage:
        return {kind for kind in (compat.Storage, compat.TypedStorage) if hasattr(kind, "device")}
    return {kind for kind in compat.Storage.__subclasses__() if kind.__module__ == "torch"}


def _storage_device(original: Any) -> property:
    def device(storage: Any) -> Any:
        real = original.__get__(storage)
        if not asked_by_program() or not devices.equal(real, CPU):
            return real
        return devices.device_for[placement.of_storage(placement.untyped(storage))]

    return property(device)


def _storage_is_cuda(original: Any) -> property:
    def is_cuda(storage: Any) -> Any:
        real = original if isinstance(original, bool) else original.__get__(storage)
        if real or not asked_by_program() or not (gpu := placement.of_storage(placement.untyped(storage))):
            return real
        return answers.is_on_gpu("torch", "torch.UntypedStorage.is_cuda", "cuda", gpu.type == "cuda", _getframe(1))

    return property(is_cuda)
