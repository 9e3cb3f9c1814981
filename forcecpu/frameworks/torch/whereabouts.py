"""What a tensor says about where it is: `device`, `is_cuda` and `get_device()`."""

from __future__ import annotations

from collections.abc import Callable
from sys import _getframe
from typing import Any

from ...accounting import frames, policy, queries
from ...patching import native
from ...patching.patches import Patches
from . import devices, overrides, sides, usage
from .devices import CARD, CPU, UNKNOWN

Getter = Callable[[Any], Any]


def install(patches: Patches) -> None:
    def install_for_card_tensors() -> None:
        overrides.patch_property(patches, "device", _device)
        overrides.patch_method(patches, "get_device", _get_device)
        native.patch_getter(patches, devices.Device, "index", _index)
        native.patch_getter(patches, devices.Device, "type", _type)

    if policy.redirecting:
        overrides.patch_property(patches, "is_cuda", _is_cuda)
    usage.on_first_use(install_for_card_tensors)


def _asked_by_program() -> bool:
    return frames.owner(_getframe(2)) >= frames.LIBRARY


def _is_cuda(read: Getter) -> Getter:
    def is_cuda(tensor: Any) -> Any:
        real = read(tensor)
        if real is not False or not _asked_by_program():
            return real
        expected = policy.pretend == "always" and usage.in_use and sides.side(tensor) is not False
        return queries.is_on_card("torch", "torch.Tensor.is_cuda", "cuda", expected, _getframe(1))

    return is_cuda


def _device(read: Getter) -> Getter:
    def device(tensor: Any) -> Any:
        real = read(tensor)
        if real != CPU:
            return real
        on_card = sides.storage_side(sides.storage_of(tensor))
        return UNKNOWN if on_card is None else CARD if on_card else CPU

    return device


def _get_device(original: Getter) -> Getter:
    def get_device(tensor: Any) -> Any:
        index = original(tensor)
        if index == -1 and usage.in_use and _asked_by_program() and sides.side(tensor) is not False:
            return devices.selected.index
        return index

    return get_device


def _index(read: Getter) -> Getter:
    def index(device: Any) -> Any:
        if (device is CARD or device is UNKNOWN) and _asked_by_program():
            return devices.selected.index
        return read(device)

    return index


def _type(read: Getter) -> Getter:
    def device_type(device: Any) -> Any:
        if (device is CARD or device is UNKNOWN) and _asked_by_program():
            return queries.past_guard("torch", "torch.device.type", "cuda", "cpu", "cuda", _getframe(1))
        return read(device)

    return device_type
