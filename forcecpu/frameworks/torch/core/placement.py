"""Which storages stand for the GPU's memory, and which are known to be the host's.

A mark lives on the storage and names the GPU where that is known, so views share it. Operators run untouched, so
their results carry none: such a tensor's placement is None, and an explicit transfer copies it in either direction.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from .. import compat
from .devices import Placement
from .triggers import first_request

Tensor = torch.Tensor
PLAIN = (Tensor, torch.nn.Parameter)

_MARK = "_forcecpu_on_gpu"
untyped_storage, is_own = compat.untyped_storage, compat.is_own_memory
# Marks belong to the program's tensors, and outlast an activation.
_ever_marked = False
_without_overrides = compat.C.DisableTorchFunction
is_cpu = compat.TensorBase.is_cpu.__get__
clone = compat.TensorBase.clone


class Block:
    """A mark that also counts its storage's bytes for as long as the storage lives."""

    __slots__ = ("gpu", "nbytes")
    counting = False
    current = peak = 0

    def __init__(self, gpu: Placement, nbytes: int) -> None:
        self.gpu, self.nbytes = gpu, nbytes
        Block.current += nbytes
        Block.peak = max(Block.peak, Block.current)

    def __del__(self) -> None:
        type(self).current -= self.nbytes


_NOT_KNOWN = Block(None, 0)


def storage_of(tensor: Any) -> Any:
    """The tensor's storage, or None for layouts and subclasses that have none."""
    try:
        if type(tensor) in PLAIN:
            return untyped_storage(tensor)
        with _without_overrides():
            return untyped_storage(tensor)
    except (RuntimeError, TypeError):
        return None


def of_storage(storage: Any) -> Placement:
    where = getattr(storage, _MARK, None)
    if where is None:
        return None if storage is None or is_own(storage) else False
    return where.gpu if type(where) is Block else where


def mark_storage(storage: Any, where: Placement) -> None:
    if storage is not None:
        storage._forcecpu_on_gpu = _block(storage, where) if where and Block.counting else where


def mark_unknown(storage: Any) -> None:
    """For memory that is not torch's own, and would be taken for the host's."""
    if getattr(storage, _MARK, None) is None:
        storage._forcecpu_on_gpu = _NOT_KNOWN


def of(tensor: Any) -> Placement:
    return of_storage(storage_of(tensor))


def is_on_gpu(tensor: Any) -> bool:
    return first_request.fired and of(tensor) is not False


def mark(tensor: Any, where: Placement) -> Any:
    if where is not None:
        mark_storage(storage_of(tensor), where)
    return tensor


def is_sole_owner(storage: Any) -> bool:
    """Whether one tensor alone can reach the memory, so that a new mark is as good as a copy."""
    # The two owners are the tensor and `storage` itself.
    return compat.storage_use_count(storage._cdata) == 2 and is_own(storage) and not storage.is_shared()


def size_of(tensor: Any, dtype: Any = None) -> int | None:
    """The bytes that `tensor` takes as `dtype`, or None while its shape is symbolic or not yet set."""
    if not isinstance(tensor, Tensor):
        return None
    try:
        with _without_overrides():
            if tensor.layout is not torch.strided and not tensor.is_nested:
                return sum(size_of(part) or 0 for part in _sparse_parts(tensor))
            count = Tensor.nelement(tensor)
            width = tensor.element_size() if dtype is None else compat.size_of_dtype(dtype)
    except (RuntimeError, TypeError, AttributeError):
        return None
    return count * width if type(count) is int else None


def _mark_existing_as_host(patches: Patches) -> None:
    global _ever_marked
    _ever_marked = True
    for storage in _live_storages():
        if of_storage(storage) is None:
            mark_storage(storage, False)


def count_gpu_memory() -> None:
    """Starts keeping `Block.current`, which would slow every upload if it ran from the start."""
    if not Block.counting:
        Block.counting = True
        for storage in _live_storages():
            if (gpu := getattr(storage, _MARK, None)) and type(gpu) is not Block:
                mark_storage(storage, gpu)


def tensor_classes() -> set[type]:
    found, waiting = set(), [Tensor]
    while waiting:
        found.add(current := waiting.pop())
        waiting += type.__subclasses__(current)
    return found


def install(patches: Patches) -> None:
    keep_on_storages(patches, _MARK)
    if not (_ever_marked and any(map(of_storage, _live_storages()))):
        first_request.add(patches, _mark_existing_as_host)
    elif policy.on_cpu():
        first_request.fire()
    if not compat.CAN_TELL_OWN_MEMORY:
        first_request.add(patches, _mark_arrays_as_host)


def _mark_arrays_as_host(patches: Patches) -> None:
    patches.wrap(torch, "from_numpy", lambda wrapped, _, args, kwargs: mark(wrapped(*args), False))


def keep_on_storages(patches: Patches, name: str) -> None:
    """Makes sure that the attribute `name`, set on a tensor's storage, is there the next time."""
    probe = torch.empty(1, device="cpu")
    setattr(storage_of(probe), name, True)
    if not hasattr(storage_of(probe), name):
        from . import storage_table

        storage_table.keep_attribute(patches, type(storage_of(probe)), name)


def _block(storage: Any, gpu: Placement) -> Block | Placement:
    nbytes = storage.nbytes()
    return Block(gpu, nbytes) if type(nbytes) is int else gpu


def _live_storages() -> Iterator[Any]:
    classes = tensor_classes()
    # A list of all objects would hold the tuples that other threads are still building, which then fail to grow.
    for found in gc.get_referrers(*classes):
        if type(found) in classes and (storage := storage_of(found)) is not None:
            yield storage


def _sparse_parts(tensor: Any) -> tuple[Any, ...]:
    if tensor.layout is torch.sparse_coo:
        return tensor._indices(), tensor._values()
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()
