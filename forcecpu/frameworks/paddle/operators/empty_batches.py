"""Empty batches, which the CPU kernels of older Paddles refuse or crash on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle

from ....accounting import policy
from ...common import trees
from .. import compat
from ..core.placement import Tensor

# Operators that treat each row of their first input by itself.
_ROW_WISE = frozenset(
    """__add__ __matmul__ __mul__ __sub__ __truediv__ add batch_norm bicubic_interp bilinear_interp conv2d
    conv2d_transpose conv3d depthwise_conv2d divide flatten group_norm instance_norm layer_norm linear log_softmax
    matmul multiply nearest_interp pool2d pool3d softmax subtract""".split()
)
_ROW_WISE |= set(map(compat.operator_name, _ROW_WISE))


def run(name: str, operator: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Runs the operator on one row of zeros, to learn the result's shape, and keeps none of that row."""
    batch = args[0] if args else None
    if name not in _ROW_WISE or not isinstance(batch, Tensor) or batch.ndim < 2 or batch.shape[0] != 0:
        return operator(*args, **kwargs)
    if _mixes_rows(name, batch, args):
        return operator(*args, **kwargs)

    clones: dict[int, Any] = {}

    def one_row(value: Any) -> Any:
        is_empty = isinstance(value, Tensor) and value.shape[:1] == [0]
        if is_empty:
            return paddle.zeros([1, *value.shape[1:]], value.dtype)
        # The row of zeros must not reach the running statistics.
        if name == "batch_norm" and isinstance(value, Tensor):
            return clones.setdefault(id(value), value.clone())
        return value

    with policy.already_counted():
        result = operator(*map(one_row, args), **kwargs)
    return trees.convert(result, lambda value: compat.without_rows(value) if _has_rows(value) else value)


def _mixes_rows(name: str, batch: Any, args: Any) -> bool:
    if name.startswith("matmul"):
        return compat.option(args, 2, "trans_x") or compat.option(args, 2, "transpose_X")
    return name.startswith("flatten") and compat.option(args, 1, "start_axis", 1) % batch.ndim == 0


def _has_rows(value: Any) -> bool:
    return isinstance(value, Tensor) and compat.is_initialized(value) and value.ndim > 0
