"""Which tensors would be on the GPU. All are really on the CPU, but only a move to another device may copy.

Most programs keep nearly everything on the default device. Only the other tensors are listed, so that operators need
no watching until there is one. These are facts about the program's tensors, and they outlast an activation.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import paddle

from ...common import trees
from .. import compat
from ..compat import core
from .state import wrap_all_operators

Tensor = paddle.Tensor
tensors_in = partial(trees.find, Tensor)

default_is_gpu = False
holds_half = False
borrows_memory = False
"""Whether a tensor has been made on memory that Paddle did not allocate."""
off_default: dict[int, weakref.ref[Any]] = {}


def on_gpu(tensor: Any) -> bool:
    return (id(tensor) in off_default) != default_is_gpu


def put(tensor: Any, gpu: bool) -> None:
    key = id(tensor)
    if gpu == default_is_gpu:
        off_default.pop(key, None)
    elif key not in off_default:
        wrap_all_operators.fire()
        off_default[key] = weakref.ref(tensor, partial(off_default.pop, key))


def expect(gpu: bool) -> None:
    """Makes the GPU or the host the default, unless there are tensors already that would seem to move with it."""
    global default_is_gpu
    if gpu != default_is_gpu and not (off_default or borrows_memory or memory_in_use()):
        default_is_gpu = gpu


def memory_in_use() -> int:
    """What Paddle holds in host memory, which is where the GPU's tensors are."""
    return core.host_memory_stat_current_value("Allocated", 0)


def pass_on(inputs: Sequence[Any], result: Any) -> None:
    """An operator's results are on the GPU if any of its inputs is."""
    sources = [id(value) for value in inputs if isinstance(value, Tensor)]
    for value in inputs:
        if type(value) in (list, tuple, dict):
            sources += map(id, tensors_in((value,)))
    if off_default.keys().isdisjoint(sources) or (default_is_gpu and not all(map(off_default.__contains__, sources))):
        return
    for tensor in (result,) if type(result) is Tensor else tensors_in((result,)):
        # What was changed in place stays where it was.
        if id(tensor) not in sources:
            put(tensor, not default_is_gpu)


def size_of(tensor: Any) -> int:
    if not tensor._is_initialized():
        return 0
    if tensor.is_sparse():
        return size_of(tensor.values())
    return tensor._numel() * tensor.element_size()


def size_as(shape: Any, dtype: Any) -> int | None:
    """The size of a tensor that is yet to be made, if its shape is known."""
    if not all(hasattr(length, "__index__") and not hasattr(length, "get_defining_op") for length in shape):
        return None
    name = compat.base.data_feeder.convert_dtype(dtype or paddle.get_default_dtype())
    bits = "".join(filter(str.isdigit, name.partition("_")[0])) or "8"
    return math.prod(map(int, shape)) * int(bits) // 8
