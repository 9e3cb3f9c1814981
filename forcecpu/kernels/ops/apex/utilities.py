"""The little of apex.multi_tensor_apply and apex.fp16_utils that training scripts use beside amp."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

__all__ = ["MultiTensorApply", "multi_tensor_applier", "to_python_float"]


class MultiTensorApply:
    available = True

    def __init__(self, chunk_size: int) -> None:
        self.chunk_size = chunk_size

    def __call__(self, op: Callable[..., Any], noop_flag_buffer: Any, tensor_lists: Any, *args: Any) -> Any:
        return op(self.chunk_size, noop_flag_buffer, tensor_lists, *args)


multi_tensor_applier = MultiTensorApply(1 << 16)


def to_python_float(t: Any) -> Any:
    return t.item() if hasattr(t, "item") else t[0]
