"""Pinned memory, which needs a context on the GPU. Ordinary memory stands in for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ..core import placement
from ..core.triggers import request
from . import transfers

DEVICE = "pinned"
_MARK = "_forcecpu_pinned"


def install(patches: Patches) -> None:
    placement.keep_on_storages(patches, _MARK)
    patches.wrap(torch.Tensor, "pin_memory", _pin_memory)
    patches.redirect(torch.Tensor, "is_pinned", lambda wrapped, tensor, *_: _is_pinned(tensor))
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


def _pin_memory(wrapped: Any, tensor: Any, args: Any, kwargs: Any) -> Any:
    if _is_pinned(tensor):
        return tensor
    if request("allocation", "torch.Tensor.pin_memory", DEVICE, placement.size_of(tensor)):
        return _pin(transfers.copy_to(tensor, False))
    return wrapped(*args, **kwargs)


def _iterate_loader(wrapped: Any, loader: Any, args: Any, kwargs: Any) -> Any:
    # Finding no GPU, the loader skips pinning by itself, so this is no explicit request.
    if getattr(loader, "pin_memory", False):
        policy.request("default", "torch", "torch.utils.data.DataLoader(pin_memory=True)", DEVICE)
    return wrapped(*args, **kwargs)
