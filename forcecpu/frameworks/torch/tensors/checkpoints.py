"""Storages: those in checkpoints and pickles saved on a GPU, and those that a program moves itself."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from .. import compat
from ..core import devices, placement
from ..core.triggers import first_request, request

_BEFORE_TORCHS_OWN = 5


def install(patches: Patches) -> None:
    registry = compat.storage_restorers
    taken = {entry[0] for entry in registry}
    priority = next(number for number in range(_BEFORE_TORCHS_OWN, -1000, -1) if number not in taken)
    entry = (priority, lambda storage: None, _restore)
    patches.append(registry, entry)
    registry.sort()

    storage = compat.Storage
    patches.wrap(storage, "cuda", partial(_upload_method, "cuda"))
    patches.wrap(storage, "mps", partial(_upload_method, "mps"), optional=True)
    patches.wrap(storage, "to", _to, optional=True)
    if compat.CudaStorage is None:
        patches.wrap(storage, "__new__", _new)
    else:
        patches.wrap(compat.CudaStorage, "__new__", _new_of_cuda_class)
    first_request.add(patches, _keep_placement)


def _keep_placement(patches: Patches) -> None:
    patches.wrap(compat.Storage, "cpu", _cpu)
    patches.wrap(compat.Storage, "clone", _clone)


def _restore(storage: Any, location: Any) -> Any:
    """The storage has just been read from the file, so it can stand for the GPU's copy itself."""
    name = devices.gpu_name(location)
    if name is None or not request("allocation", "torch.load", name, compat.bytes_in(storage)):
        return None
    placement.mark_storage(storage, devices.gpu_named(name))
    if compat.HAS_MODES and storage.is_shared():
        # torch 2.4 drops this object's attributes with it, and keeps those of the one that a tensor hands out.
        placement.mark(torch.empty(0, dtype=torch.uint8, device=devices.CPU).set_(storage), devices.gpu_named(name))
    return storage


def _copy(storage: Any, where: devices.Placement) -> Any:
    result = compat.new_storage_like(storage).copy_(storage)
    placement.mark_storage(result, where)
    return result


def _upload(storage: Any, api: str, name: str) -> Any:
    gpu = devices.gpu_named(name)
    if first_request.fired and placement.of_storage(storage) is gpu:
        return storage
    return _copy(storage, gpu) if request("allocation", api, name, compat.bytes_in(storage)) else None


def _upload_method(device_type: str, wrapped: Any, storage: Any, args: Any, kwargs: Any) -> Any:
    name = devices.gpu_name(args[0] if args else kwargs.get("device")) or device_type
    result = _upload(storage, f"torch.UntypedStorage.{device_type}", name)
    with policy.already_counted():
        return wrapped(*args, **kwargs) if result is None else result


def _to(wrapped: Any, storage: Any, args: Any, kwargs: Any) -> Any:
    device = kwargs.get("device")
    name = devices.gpu_name(device)
    # In audit mode torch.load comes here with a storage that `_restore` has counted.
    if name is not None and policy.on_cpu():
        return _upload(storage, "torch.UntypedStorage.to", name)
    if first_request.fired and devices.is_host(device) and placement.of_storage(storage):
        return _copy(storage, False)
    with policy.already_counted():
        return wrapped(*args, **kwargs)


def _cpu(wrapped: Any, storage: Any, args: Any, kwargs: Any) -> Any:
    return _copy(storage, False) if placement.of_storage(storage) else wrapped(*args, **kwargs)


def _clone(wrapped: Any, storage: Any, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    placement.mark_storage(result, placement.of_storage(storage))
    return result


def _new(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    name = devices.gpu_name(kwargs.get("device"))
    if name is None:
        return wrapped(*args, **kwargs)
    nbytes = 0 if len(args) < 2 else args[1] if isinstance(args[1], int) else len(args[1])
    if not request("allocation", "torch.UntypedStorage", name, nbytes):
        return wrapped(*args, **kwargs)
    result = wrapped(*args, **{**kwargs, "device": devices.CPU})
    placement.mark_storage(result, devices.gpu_named(name))
    return result


def _new_of_cuda_class(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """`torch.cuda.FloatStorage(3)`, in the versions where it is a class of its own."""
    kind, name = args[0].__name__, devices.gpu_name(kwargs.get("device")) or "cuda"
    result = getattr(torch, kind)(*args[1:])
    if not request("allocation", f"torch.cuda.{kind}", name, compat.bytes_in(result)):
        return wrapped(*args, **kwargs)
    placement.mark_storage(result, devices.gpu_named(name))
    return result
