"""Operators whose CPU kernel keeps a running total or a coordinate in half, where the GPU's keeps it in float32.

A total in bfloat16 stops growing after 256 equal terms, and one in float16 overflows at 65,504.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ....patching.patches import Patches
from ..core.dispatch import Kernel, Kernels, cast, operator
from ..core.triggers import first_half, first_request
from ..precision.widening import HALVES, Widened, widen, write_back
from .corrections import correct

_IN_FLOAT32 = (
    "prod prod.dim_int prod.int_out native_layer_norm_backward _embedding_bag_dense_backward _adaptive_avg_pool3d "
    "avg_pool2d_backward max_pool2d_with_indices_backward col2im "
    "grid_sampler_2d grid_sampler_2d_backward grid_sampler_3d grid_sampler_3d_backward"
).split()
# torch's numbers for a loss's `reduction`.
_NONE, _MEAN = 0, 1


@first_request.defers
def install(patches: Patches) -> None:
    first_half.add(patches, _intercept)


def _intercept(patches: Patches) -> None:
    kernels = Kernels(patches)
    for name in _IN_FLOAT32:
        if (op := operator(name)) is not None:
            widened = Widened(op, lambda original, *args, **kwargs: original(*args, **kwargs))
            correct(kernels, name, _is_half, partial(_in_float32, widened))
    # These two have an argument or a result the size of a vocabulary, which is too large to widen.
    correct(kernels, "nll_loss_forward", _is_half, _nll_loss)
    correct(kernels, "embedding_dense_backward", _is_half, _embedding_backward)
    correct(kernels, "_index_put_impl_", _is_half, _index_put)


def _is_half(values: Any) -> bool:
    return values.dtype in HALVES


def _in_float32(widened: Widened, original: Kernel, *args: Any, **kwargs: Any) -> Any:
    return widened(original, args[0].dtype, args, kwargs)


def _nll_loss(original: Kernel, scores: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Any:
    if reduction == _NONE or scores.dim() != 2:
        return original(scores, target, weight, reduction, ignored)
    total = original(scores, target, weight, _NONE, ignored)[0].sum(dtype=torch.float32)
    counted = target != ignored
    total_weight = (counted if weight is None else weight[target[counted].long()]).sum(dtype=torch.float32)
    return cast(total / total_weight if reduction == _MEAN else total, scores.dtype), cast(total_weight, scores.dtype)


def _embedding_backward(original: Kernel, gradient: Any, indices: Any, count: int, padding: int, scale: bool) -> Any:
    rows, positions = indices.unique(return_inverse=True)
    result = gradient.new_zeros(count, gradient.shape[-1])
    result[rows.long()] = cast(original(cast(gradient, torch.float32), positions, len(rows), -1, scale), result.dtype)
    if padding >= 0:
        result[padding].zero_()
    return result


def _index_put(original: Kernel, target: Any, indices: Any, values: Any, accumulate: bool = False, *args: Any) -> Any:
    """With `accumulate`, this is the gradient of `table[indices]`."""
    if not accumulate or values.dtype is not target.dtype:
        return original(target, indices, values, accumulate, *args)
    write_back(target, original(widen(target), indices, widen(values), True, *args))
    return target
