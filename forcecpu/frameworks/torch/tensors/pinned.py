"""Pinned memory, which needs a context on the GPU. Ordinary memory stands in for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ..core import overrides, placement
from ..core.triggers import request
from . import transfers

DEVICE = "pinned"
_MARK = "_forcecpu_pinned"


def install(patches: Patches) -> None:
    placement.keep_on_storages(patches, _MARK)
    overrides.patch_method(patches, "pin_memory", _wrap_pin_memory)
    overrides.patch_method(patches, "is_pinned", _wrap_is_pinned)
    patches.wrap(torch.utils.data.DataLoader, "__iter__", _iterate_loader)


def allocate(api: str, make: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs a factory that was given `pin_memory=True`."""
    result = make(*args, **{**kwargs, "pin_memory": False})
    if not request("allocation", api, DEVICE, placement.size_of(result)):
        with policy.already_counted():
            return result.pin_memory()
    return _pin(placement.mark(result, False))


def _pin(tensor: Any) -> Any:
    storage = placement.storage_of(tensor)
    if storage is not None:
        setattr(storage, _MARK, True)
    return tensor


def _is_pinned(tensor: Any) -> bool:
    return bool(getattr(placement.storage_of(tensor), _MARK, False))


def _wrap_pin_memory(original: Callable[..., Any]) -> Callable[..., Any]:
    def pin_memory(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_pinned(self):
            return self
        if request("allocation", "torch.Tensor.pin_memory", DEVICE, placement.size_of(self)):
            return _pin(transfers.copy_to(self, False))
        return original(self, *args, **kwargs)

    return pin_memory


def _wrap_is_pinned(original: Callable[..., Any]) -> Callable[..., Any]:
    def is_pinned(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _is_pinned(self) if policy.on_cpu() else original(self, *args, **kwargs)

    return is_pinned


def _iterate_loader(wrapped: Any, loader: Any, args: Any, kwargs: Any) -> Any:
    # Finding no GPU, the loader skips pinning by itself, so this is no explicit request.
    if getattr(loader, "pin_memory", False):
        policy.request("default", "torch", "torch.utils.data.DataLoader(pin_memory=True)", DEVICE)
    return wrapped(*args, **kwargs)
