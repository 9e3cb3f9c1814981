"""The default device: `set_default_device`, `with torch.device(...)` and `set_default_tensor_type`."""

from __future__ import annotations

from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ....patching.trigger import Trigger
from .. import compat
from ..core import devices, placement
from ..core.state import state
from ..core.triggers import request
from . import legacy, transfers

_first_gpu_type = Trigger()


def install(patches: Patches) -> None:
    def patch_context(module: Any) -> None:
        patches.wrap(module.DeviceContext, "__init__", _context_init)

    patches.on_import("torch.utils._device", patch_context)
    patches.wrap(torch, "set_default_tensor_type", _set_default_tensor_type)
    _first_gpu_type.add(patches, lambda late: late.wrap(torch.Tensor, "__init__", _tensor_init))


def gpu_name(api: str, from_tensor: bool) -> str | None:
    """The GPU on which the factory `api` would build when it is given no device."""
    if not state.default_was_gpu:
        return None
    for position in reversed(range(compat.function_mode_count())):
        mode = compat.function_mode_at(position)
        if compat.is_device_context(mode):
            # A context does not reach torch.normal, whose other forms take no device.
            return None if api == "torch.normal" else getattr(mode, "asked_for", None)
    return "cuda" if state.default_type_is_gpu and not from_tensor and api != "torch.normal" else None


def _context_init(wrapped: Any, context: Any, args: Any, kwargs: Any) -> None:
    device = args[0] if args else kwargs.get("device")
    name = devices.gpu_name(device)
    if name is not None:
        state.default_was_gpu = True
        if request("device", "torch.set_default_device", name):
            args, kwargs = (devices.device_for[devices.gpu_named(name)],), {}
    wrapped(*args, **kwargs)
    context.asked_for = name


def _set_default_tensor_type(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    kind = args[0] if args else kwargs.get("t")
    host_type = legacy.host_type(kind)
    if host_type is not None:
        state.default_was_gpu = True
        kind = host_type if request("device", "torch.set_default_tensor_type", "cuda") else legacy.real(kind)
    with policy.already_counted():
        wrapped(kind)
    state.default_type_is_gpu = host_type is not None
    if state.default_type_is_gpu:
        _first_gpu_type.fire()


def _tensor_init(wrapped: Any, tensor: Any, args: Any, kwargs: Any) -> None:
    """`torch.Tensor(2, 3)` builds with the default type. The original does nothing, and would refuse arguments."""
    if not state.default_type_is_gpu or kwargs or type(tensor) is not torch.Tensor:
        return
    is_fresh = all(isinstance(argument, (int, list, tuple)) for argument in args)
    if is_fresh and request("allocation", "torch.Tensor", "cuda", placement.size_of(tensor)):
        transfers.place(tensor, devices.gpu_named("cuda"))
