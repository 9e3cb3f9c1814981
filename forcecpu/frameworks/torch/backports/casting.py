"""CUDA's autocast, for calls from Python. torch's own table says which operators it casts."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch

from ..core import autocast_flags
from ..precision import autocast_lists
from . import schemas
from .widening import cast, converted, tensors_in

_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)
# Written in C++ with operators that are cast, which no wrapper sees.
_INDIRECT = re.compile(r"einsum|lstm|gru|rnn_tanh|rnn_relu|linalg_matmul|square|cross_entropy_loss|nll_loss_nd")
_PROMOTED = re.compile(r"_?cat|stack|equal")


def cast_arguments(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    policy = _policy(name)
    if policy is None or kwargs.get("out") is not None:
        return args, kwargs
    values = (*args, *kwargs.values())
    dtype = autocast_flags.current().gpu_dtype if policy == "lower" else torch.float32
    if policy == "promote" and len({each.dtype for each in tensors_in(values) if each.dtype in _CASTABLE}) < 2:
        return args, kwargs
    if policy == "float32" and any(type(value) is torch.dtype for value in values):
        return args, kwargs

    def convert(tensor: Any) -> Any:
        return cast(tensor, dtype) if tensor.dtype in _CASTABLE else tensor

    return converted(tuple(args), convert), {key: converted(value, convert) for key, value in kwargs.items()}


@functools.lru_cache(maxsize=None)
def _policy(name: str) -> str | None:
    # torchvision's operators ask for float32, and give their input's dtype back. Widening does that.
    if "::" in name or not (_INDIRECT.fullmatch(name) or schemas.has_gpu_autocast(name)):
        return None
    if autocast_lists.LOWERED.fullmatch(name) or name == "linalg_matmul":
        return "lower"
    return "promote" if autocast_lists.PROMOTED.fullmatch(name) or _PROMOTED.fullmatch(name) else "float32"
