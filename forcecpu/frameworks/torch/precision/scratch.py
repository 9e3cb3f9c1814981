"""Reusable memory for the float32 copies that live for one operator.

malloc hands large blocks back to the system when they are freed, and faulting them in again on every call
can cost several times the arithmetic.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

import torch

# 64 MB of address space for each thread, of which only the part that has been used is resident.
_CAPACITY = 1 << 24
_ALIGNMENT = 16
_SMALL = 1 << 14

_local = threading.local()


class Scratch:
    """Hands out this thread's memory from its start, so only the newest instance's tensors are valid."""

    __slots__ = ("_used",)

    def __init__(self) -> None:
        self._used = 0

    def take(self, count: int, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
        """An uninitialised float32 tensor whose `count` elements are dense."""
        start = self._used
        if start + count > _CAPACITY:
            return torch.empty_strided(shape, strides, dtype=torch.float32, device="cpu")
        self._used += count + -count % _ALIGNMENT
        return _memory().as_strided(shape, strides, start)

    def widen(self, tensor: torch.Tensor) -> torch.Tensor:
        """`tensor.float()`."""
        if tensor.layout is torch.strided and not tensor.is_nested and tensor.numel() > _SMALL and _is_dense(tensor):
            return self.take(tensor.numel(), tensor.shape, tensor.stride()).copy_(tensor)
        return tensor.float()


def _memory() -> torch.Tensor:
    try:
        return _local.memory
    except AttributeError:
        # A tensor made in inference mode cannot be written to outside it.
        with torch.inference_mode(False):
            _local.memory = torch.empty(_CAPACITY, dtype=torch.float32, device="cpu")
        return _local.memory


def _is_dense(tensor: torch.Tensor) -> bool:
    if tensor.is_contiguous():
        return True
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True
