"""The calls for which the CPU's kernel does not give the GPU's answer. `operators/` has the reasons."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ...common.stubs import Function
from . import widening

_LONG = 2**16
_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}


def _long_sum(length: Function, name: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    values = next(widening.tensors_in((*args, *kwargs.values())), None)
    if values is None or values.dtype not in _WIDER or values.dim() == 0 or length(values) <= _LONG:
        return function(*args, **kwargs)
    return widening.call(name, function, args, kwargs, values.dtype, _WIDER[values.dtype])


def _product(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """With a vector, `matmul` is `dot` or `mv`."""
    if len(args) == 2 and isinstance(args[1], torch.Tensor) and args[1].dim() == 1:
        return BY_OPERATOR["mv"](function, *args, **kwargs)
    return function(*args, **kwargs)


def _least_squares(function: Function, /, *args: Any, driver: str | None = None, **kwargs: Any) -> Any:
    return function(*args, driver=driver or "gels", **kwargs)


def _bincount(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not any(each.dtype is torch.float32 for each in widening.tensors_in((*args, *kwargs.values()))):
        return function(*args, **kwargs)
    return widening.call("bincount", function, args, kwargs, torch.float32, torch.float64)


def _histc(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not args or "out" in kwargs:
        return function(*args, **kwargs)
    return widening.cast(function(widening.cast(args[0], torch.float64), *args[1:], **kwargs), args[0].dtype)


_OF_ALL = (
    "norm frobenius_norm linalg_norm linalg_vector_norm linalg_matrix_norm dist renorm norm_except_dim _weight_norm"
)
_OF_ROWS = "dot vdot mv cdist pdist cosine_similarity pairwise_distance softmax log_softmax cross_entropy_loss"

BY_OPERATOR: dict[str, Function] = {
    **{name: partial(_long_sum, lambda values: values.shape.numel(), name) for name in _OF_ALL.split()},
    **{name: partial(_long_sum, lambda values: max(values.shape), name) for name in _OF_ROWS.split()},
    # A channel's values, or a sample's.
    "batch_norm": partial(_long_sum, lambda values: values.shape.numel() // max(values.shape[1], 1) >> 4, "batch_norm"),
    "group_norm": partial(_long_sum, lambda values: values.shape[1:].numel() >> 4, "group_norm"),
    "matmul": _product,
    "linalg_lstsq": _least_squares,
    "bincount": _bincount,
    "histc": _histc,
}
"""Each is called as `correction(function, *args, **kwargs)`, for tensors on a GPU."""
