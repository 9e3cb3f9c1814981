"""Pinned memory, which needs a context on the GPU. Ordinary memory stands in for it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import dataloader
from torch.utils.data._utils.pin_memory import pin_memory as pin_batch

from ....accounting import policy
from ....patching.patches import Patches
from ....patching.trigger import Trigger
from ...common import trees
from ..core import placement
from ..core.triggers import first_request, request
from . import transfers

DEVICE = "pinned"
_MARK = "_forcecpu_pinned"
_LOADER = "torch.utils.data.DataLoader(pin_memory=True)"

_first_pinning_loader = Trigger()
_in_loader = ContextVar("forcecpu_in_loader", default=False)
# For each iterator that should pin: the classes of its batches, and whether their `pin_memory` gives another class.
_iterators: WeakKeyDictionary[Any, dict[type, bool]] = WeakKeyDictionary()


def install(patches: Patches) -> None:
    placement.keep_on_storages(patches, _MARK)
    patches.wrap(torch.Tensor, "pin_memory", _pin_memory)
    patches.redirect(torch.Tensor, "is_pinned", lambda wrapped, tensor, *_: _is_pinned(tensor))
    patches.wrap(torch.utils.data.DataLoader, "__iter__", _iterate_loader)
    _first_pinning_loader.add(patches, lambda late: late.redirect(dataloader._BaseDataLoaderIter, "__next__", _next))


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
    if _in_loader.get():
        # A loader pins only where it finds a GPU, so this does not commit the program.
        policy.request("allocation", "torch", _LOADER, DEVICE, placement.size_of(tensor), explicit=False)
        return _pin(tensor.clone())
    if request("allocation", "torch.Tensor.pin_memory", DEVICE, placement.size_of(tensor)):
        return _pin(transfers.copy_to(tensor, False))
    return wrapped(*args, **kwargs)


def _iterate_loader(wrapped: Any, loader: Any, args: Any, kwargs: Any) -> Any:
    if not (getattr(loader, "pin_memory", False) and policy.request("default", "torch", _LOADER, DEVICE)):
        return wrapped(*args, **kwargs)
    iterator = wrapped(*args, **kwargs)
    if isinstance(iterator, dataloader._BaseDataLoaderIter):
        _first_pinning_loader.fire()
        _iterators.setdefault(iterator, {})
    return iterator


def _next(wrapped: Any, iterator: Any, args: Any, kwargs: Any) -> Any:
    """Finding no GPU, torch skips pinning, and with it whatever a batch's own `pin_memory` method does."""
    batch, known = wrapped(), _iterators.get(iterator)
    if known is None:
        return batch
    token = _in_loader.set(True)
    try:
        if first_request.fired:
            return pin_batch(batch)
        # So far this is a program for the CPU, unless it expects objects that only pinning makes.
        return trees.convert(batch, lambda part: part.pin_memory() if _changes_class(part, known) else part)
    finally:
        _in_loader.reset(token)


def _changes_class(part: Any, known: dict[type, bool]) -> bool:
    kind = type(part)
    if kind not in known:
        known[kind] = False
        if not isinstance(part, torch.Tensor) and hasattr(kind, "pin_memory"):
            # Without forcecpu the method would not run, so it must neither change the batch nor stop the program.
            with contextlib.suppress(Exception), policy.already_counted():
                known[kind] = type(copy.deepcopy(part).pin_memory()) is not kind
    return known[kind]
