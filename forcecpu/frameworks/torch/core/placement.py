"""Each tensor's placement. It is a mark on the storage, so views share it, and memory without one is the host's."""

from __future__ import annotations

import threading
from operator import attrgetter
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from .. import compat
from . import storage_table
from .devices import CPU, Placement, VirtualGpu, equal, gpus
from .triggers import LARGE, first_large, first_request

Tensor = torch.Tensor
PLAIN = (Tensor, torch.nn.Parameter)

untyped_storage, is_own = compat.untyped_storage, compat.is_own_memory
without_overrides, _mode_count = compat.C.DisableTorchFunction, compat.function_mode_count
# torch's own getter, where storages have one class. It is faster than the one that the program gets.
_device_of = compat.Storage.device.__get__ if compat.HAS_MODES else attrgetter("device")


class _Thread(threading.local):
    running: Placement | None = None
    """Where the operator in progress runs, if one is. Its temporaries have no marks, and are in the same place."""
    is_compiled = False
    end: object = None


thread = _Thread()


class Block:
    """Counts a storage's bytes towards its GPU's for as long as the storage lives."""

    __slots__ = ("gpu", "nbytes")
    # Counting would slow tiny operators by a fifth, so their results are left out until the program asks.
    smallest_result = 4096

    def __init__(self, gpu: VirtualGpu, nbytes: int) -> None:
        self.gpu, self.nbytes = gpu, nbytes
        gpu.allocated += nbytes
        if gpu.allocated > gpu.peak:
            gpu.peak = gpu.allocated
        if not first_large.fired and gpu.allocated > LARGE:
            first_large.fire()

    def __del__(self) -> None:
        self.gpu.allocated -= self.nbytes


def storage_of(tensor: Any) -> Any:
    """The storage that holds the tensor's values, or None if there is none."""
    try:
        if type(tensor) is Tensor and not _mode_count():
            return untyped_storage(tensor)
        with without_overrides():
            return untyped_storage(tensor)
    except TypeError:
        return None
    except RuntimeError:
        with without_overrides():
            if compat.is_transformed(tensor):
                return storage_of(compat.untransformed(tensor))
            if "sparse" not in str(tensor.layout):
                return None
            # Only where it is needed, since torch 1.10 cannot detach a CSR matrix.
            return storage_of(_sparse_parts(tensor.detach() if tensor.requires_grad else tensor)[-1])


def untyped(storage: Any) -> Any:
    """The storage that carries the mark, of which a typed one is only a wrapper."""
    return getattr(storage, "_untyped_storage", getattr(storage, "_storage", storage))


def of_storage(storage: Any) -> Placement:
    where = getattr(storage, "_forcecpu_gpu", None)
    if where is None:
        return thread.running or False
    return where


def of(tensor: Any) -> Placement:
    where = getattr(storage_of(tensor), "_forcecpu_gpu", None)
    return thread.running or False if where is None else where


def is_on_gpu(tensor: Any) -> bool:
    return first_request.fired and of(tensor) is not False


def among(values: Any) -> Placement:
    """The GPU of the first tensor that is on one, in `values` or in lists and tuples inside it."""
    for value in values:
        if isinstance(value, Tensor):
            if where := of(value):
                return where
        elif isinstance(value, (list, tuple)) and value and type(value[0]) not in (int, float):
            if where := among(value):
                return where
    return False


def mark_storage(storage: Any, where: Placement) -> None:
    if storage is not None and storage._forcecpu_gpu is not where:
        storage._forcecpu_gpu = where
        # A tensor that is being traced has a storage without memory.
        has_memory = where and type(nbytes := compat.bytes_in(storage)) is int and equal(_device_of(storage), CPU)
        storage._forcecpu_block = Block(where, nbytes) if where and has_memory else None


def mark(tensor: Any, where: Placement) -> Any:
    mark_storage(storage_of(tensor), where)
    return tensor


def mark_new(values: Any, where: Placement) -> None:
    """Marks the tensors among `values`, and in containers inside it, that have no mark yet."""
    for value in values:
        if isinstance(value, Tensor):
            if (storage := storage_of(value)) is not None and storage._forcecpu_gpu is None:
                mark_storage(storage, where)
        elif isinstance(value, (list, tuple)) and value and type(value[0]) not in (int, float):
            mark_new(value, where)
        elif isinstance(value, dict):
            mark_new(dict.values(value), where)


def shares_memory(first: Any, second: Any) -> bool:
    one, other = storage_of(first), storage_of(second)
    return first is second or (one is not None and other is not None and one._cdata == other._cdata)


def is_sole_owner(storage: Any) -> bool:
    """Whether one tensor alone can reach the memory, so that a new mark is as good as a copy."""
    # The two owners are the tensor and `storage` itself.
    return compat.storage_use_count(storage._cdata) == 2 and is_own(storage) and not storage.is_shared()


def size_of(tensor: Any, dtype: Any = None) -> int | None:
    """The bytes that `tensor` takes as `dtype`, or None while its shape is symbolic or not yet set."""
    if not isinstance(tensor, Tensor):
        return None
    try:
        with without_overrides():
            if tensor.layout is not torch.strided and not compat.is_nested(tensor):
                return sum(size_of(part) or 0 for part in _sparse_parts(tensor))
            # To `jit.trace` a number of elements is a tensor.
            count = tensor.nbytes // tensor.element_size() if compat.is_tracing() else Tensor.nelement(tensor)
            width = tensor.element_size() if dtype is None else compat.size_of_dtype(dtype)
    except (RuntimeError, TypeError, AttributeError):
        return None
    return count * width if type(count) is int else None


def tensor_classes() -> set[type]:
    found, waiting = set(), [Tensor]
    while waiting:
        found.add(current := waiting.pop())
        waiting += type.__subclasses__(current)
    return found


def install(patches: Patches) -> None:
    keep_on_storages(patches, "_forcecpu_gpu")
    keep_on_storages(patches, "_forcecpu_block")
    # Marks belong to the program's tensors, and outlast an activation.
    if policy.on_cpu() and any(gpu.allocated for gpu in gpus.values()):
        first_request.fire()
        first_large.fire()


def keep_on_storages(patches: Patches, name: str) -> None:
    """Gives storages the attribute `name`, which is None until it is set, and is then there the next time."""
    probe = torch.empty(1, device="cpu")
    setattr(storage_of(probe), name, True)
    if hasattr(storage_of(probe), name):
        # Never undone, because another thread's operator may be reading it.
        setattr(type(storage_of(probe)), name, None)
    else:
        storage_table.keep_attribute(patches, compat.Storage, name)


def _sparse_parts(tensor: Any) -> tuple[Any, ...]:
    if tensor.layout is torch.sparse_coo:
        return tensor._indices(), tensor._values()
    if str(tensor.layout).endswith(("csr", "bsr")):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()
