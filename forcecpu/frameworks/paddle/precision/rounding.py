"""Conversions to half precision. A GPU rounds to the nearest value, and some of Paddle's CPU builds cut bits off.

That error is always towards zero, so it adds up from one operator to the next.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import paddle

from ....accounting import policy
from .. import compat
from ..core.placement import Tensor
from ..core.places import CPUPlace

_cast = compat.unpatched.cast


def widened(array: Any) -> Any:
    """Paddle holds bfloat16 in arrays of uint16."""
    dtype = getattr(array, "dtype", None)
    if dtype == np.uint16:
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if dtype == np.float16 else array


def narrowed(array: Any, dtype: str) -> Any:
    with np.errstate(over="ignore"):
        if dtype == "float16":
            return array.astype(np.float16)
        bits = array.astype(np.float32, copy=False).view(np.uint32)
        rounded = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(array), 0x7FC0, rounded).astype(np.uint16)


def to_nearest(source: Any, result: Any) -> Any:
    """`result`, which Paddle has just cast from `source`, with a GPU's values."""
    if not (isinstance(result, Tensor) and result.dtype in (paddle.float16, paddle.bfloat16)):
        return result
    dtype = "float16" if result.dtype == paddle.float16 else "bfloat16"
    if _cuts_off(dtype) and source.dtype in (paddle.float32, paddle.float64) and compat.is_initialized(result):
        # Written beneath autograd, which has recorded the cast.
        compat.memory_of(result).set(narrowed(source.numpy(), dtype), CPUPlace())
    return result


@lru_cache(maxsize=None)
def _cuts_off(dtype: str) -> bool:
    with policy.already_counted():
        nearly_one = Tensor(np.float32([1 - 2**-20]), CPUPlace())
    return bool(_cast(_cast(nearly_one, getattr(paddle, dtype)), paddle.float32).item() != 1)
