"""Computes a call in a wider dtype, and rounds its results once.

The conversions are operators that autograd sees, so the backward pass is wide too, and rounds where a GPU's does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...common.stubs import Function
from .. import compat

Tensor = torch.Tensor
cast = compat.TensorBase.to
_copy = compat.TensorBase.copy_
# These update their running statistics, at these positions, and leave no trace in the version counters.
_STATISTICS = dict.fromkeys(("batch_norm", "instance_norm", "native_batch_norm"), slice(3, 5))


def tensors_in(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)) and value and type(value[0]) not in (int, float):
            yield from tensors_in(value)


def converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value` with `convert` applied to its tensors. torch's named results stay what they are."""
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, (list, tuple)) and next(tensors_in(value), None) is not None:
        return getattr(value, "_make", type(value))([converted(item, convert) for item in value])
    return value


def call(name: str, function: Function, args: Any, kwargs: dict[str, Any], narrow: Any, wide: Any) -> Any:
    copies: dict[int, tuple[Any, Any, int]] = {}

    def widen(tensor: Any) -> Any:
        if tensor.dtype is not narrow:
            return tensor
        if id(tensor) not in copies:
            copy = cast(tensor, wide)
            copies[id(tensor)] = tensor, copy, _version(copy)
        return copies[id(tensor)][1]

    def argument(value: Any) -> Any:
        return wide if value is narrow else converted(value, widen)

    is_narrow = _gives(narrow, wide, name, (*args, *kwargs.values()))
    result = function(*map(argument, args), **{key: argument(value) for key, value in kwargs.items()})
    in_place = name.endswith("_") and not name.endswith("__")
    outputs = list(tensors_in([kwargs.get("out"), args[0] if in_place and args else None]))
    statistics = args[_STATISTICS.get(name, slice(0))]
    for tensor, copy, version in copies.values():
        if any(tensor is each for each in statistics):
            _copy(tensor.data, copy)
        elif _version(copy) != version or any(tensor is each for each in outputs):
            _copy(tensor if tensor.shape == copy.shape else tensor.resize_(copy.shape), copy)
    originals = {id(copy): tensor for tensor, copy, _ in copies.values()}
    narrower = {wide: narrow, torch.float64: torch.float32} if narrow.is_complex else {wide: narrow}
    given = list(tensors_in((*args, *kwargs.values())))

    def restore(tensor: Any) -> Any:
        if id(tensor) in originals:
            return originals[id(tensor)]
        is_new = not any(tensor is each for each in given)
        return cast(tensor, narrower[tensor.dtype]) if is_narrow and is_new and tensor.dtype in narrower else tensor

    return converted(result, restore)


def _version(tensor: Any) -> int:
    return 0 if compat.is_inferring() else tensor._version


def _gives(narrow: Any, wide: Any, name: str, values: tuple[Any, ...]) -> bool:
    """Whether the call, as it was given, has narrow results."""
    if asked := [value for value in values if type(value) is torch.dtype]:
        return asked[0] is narrow
    tensors = list(tensors_in(values))
    if "norm" in name:
        # The normalisations take float32 parameters beside an input in half.
        tensors = tensors[:1]
    floating = [tensor for tensor in tensors if tensor.dtype in (narrow, wide)]
    # As in type promotion, a tensor without dimensions gives way to the others.
    return not any(tensor.dtype is wide for tensor in [each for each in floating if each.dim()] or floating)
