"""The default device: `set_default_device`, `with torch.device(...)` and `set_default_tensor_type`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ..core import devices, first_request, placement
from . import legacy, transfers

never_set = True
"""No GPU has been the default yet, which lets factories skip the look-up."""

_by_tensor_type = False
_patch_constructor: list[Callable[[], None]] = []
_mode_count = getattr(torch._C, "_len_torch_function_stack", lambda: 0)


def install(patches: Patches) -> None:
    def patch_context(module: Any) -> None:
        patches.wrap(module.DeviceContext, "__init__", _context_init)

    patches.on_import("torch.utils._device", patch_context)
    patches.wrap(torch, "set_default_tensor_type", _set_default_tensor_type)
    _patch_constructor[:] = [lambda: patches.set(torch.Tensor, "__init__", _tensor_init)]
    patches.on_undo(_reset)


def gpu_name(api: str, from_tensor: bool) -> str | None:
    """The GPU on which the factory `api` would build when it is given no device."""
    if never_set:
        return None
    for position in reversed(range(_mode_count())):
        mode = torch._C._get_function_stack_at(position)
        if isinstance(mode, getattr(sys.modules.get("torch.utils._device"), "DeviceContext", ())):
            # A context does not reach torch.normal, whose other forms take no device.
            return None if api == "torch.normal" else getattr(mode, "asked_for", None)
    return "cuda" if _by_tensor_type and not from_tensor and api != "torch.normal" else None


def _context_init(wrapped: Any, context: Any, args: Any, kwargs: Any) -> None:
    global never_set
    device = args[0] if args else kwargs.get("device")
    name = devices.gpu_name(device) or (devices.name_for("cuda", device) if devices.placement_of(device) else None)
    if name is not None:
        never_set = False
        if first_request.request("device", "torch.set_default_device", name):
            args, kwargs = (devices.CPU,), {}
    wrapped(*args, **kwargs)
    context.asked_for = name


def _set_default_tensor_type(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    global _by_tensor_type, never_set
    kind = args[0] if args else kwargs.get("t")
    host_type = legacy.host_type(kind)
    if host_type is not None:
        never_set = False
        kind = (
            host_type if first_request.request("device", "torch.set_default_tensor_type", "cuda") else legacy.real(kind)
        )
    with policy.already_counted():
        wrapped(kind)
    _by_tensor_type = host_type is not None
    if _by_tensor_type and _patch_constructor:
        _patch_constructor.pop()()


def _tensor_init(tensor: Any, *args: Any, **kwargs: Any) -> None:
    """`torch.Tensor(2, 3)` builds with the default type."""
    if _by_tensor_type and type(tensor) is torch.Tensor and all(isinstance(each, (int, list, tuple)) for each in args):
        if not kwargs and first_request.request("allocation", "torch.Tensor", "cuda", placement.size_of(tensor)):
            transfers.place(tensor, devices.gpu_named("cuda"))


def _reset() -> None:
    global _by_tensor_type, never_set
    _by_tensor_type, never_set = False, True
