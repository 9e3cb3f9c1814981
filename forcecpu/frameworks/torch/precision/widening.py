"""Runs any operator in single precision, and gives its results the dtype that a GPU would."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..compat import COMPLEX_HALF
from ..core.dispatch import Kernel, cast

HALVES = frozenset((torch.float16, torch.bfloat16))
WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, COMPLEX_HALF: torch.complex64}

_NARROWER = {
    torch.float16: {torch.float32: torch.float16, torch.complex64: COMPLEX_HALF},
    COMPLEX_HALF: {torch.float32: torch.float16, torch.complex64: COMPLEX_HALF},
    torch.bfloat16: {torch.float32: torch.bfloat16},
}
_SINGLE = frozenset(WIDER.values())
# Written to, though the schemas do not say so.
_SECRETLY_WRITTEN = ("running_mean", "running_var", "noise")
# These may be float32 in a call that is otherwise in half, and have no say in the result's dtype.
_AUXILIARY = ("logsumexp", "mask", "attn_mask")


def widen(tensor: torch.Tensor) -> torch.Tensor:
    return cast(tensor, WIDER[tensor.dtype])


def reduced_dtype(values: Iterable[Any]) -> torch.dtype | None:
    """The first reduced dtype among an operator's arguments."""
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.dtype in WIDER:
                return value.dtype
        elif isinstance(value, torch.dtype):
            if value in WIDER:
                return value
        elif isinstance(value, (list, tuple)) and (found := reduced_dtype(value)) is not None:
            return found
    return None


class Widened:
    """One overload, computed by `kernel` on single-precision copies of its reduced arguments."""

    def __init__(self, op: Any, kernel: Kernel) -> None:
        self._schema = op._schema
        self._kernel = kernel

    @functools.cached_property
    def _names(self) -> list[str]:
        return [argument.name for argument in self._schema.arguments]

    @functools.cached_property
    def _written(self) -> list[str]:
        return [
            argument.name
            for argument in self._schema.arguments
            if argument.name in _SECRETLY_WRITTEN or (argument.alias_info is not None and argument.alias_info.is_write)
        ]

    @functools.cached_property
    def _returns(self) -> list[str]:
        return [result.name for result in self._schema.returns]

    def is_uniform(self, dtype: torch.dtype, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """False for a mixture of dtypes, which torch has to see as it is in order to refuse it."""
        for name, value in (*zip(self._names, args), *kwargs.items()):
            for tensor in value if isinstance(value, list) else (value,):
                if isinstance(tensor, torch.Tensor) and tensor.dtype is not dtype:
                    if name not in (*_AUXILIARY, "batch_sizes"):
                        return False
        return True

    def __call__(
        self,
        keys: Any,
        dtype: torch.dtype,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        convert: Callable[[torch.Tensor], torch.Tensor] = widen,
    ) -> Any:
        if self._written:
            convert = widen
        wide_args = [_widen_all(value, convert) for value in args]
        wide_kwargs = {name: _widen_all(value, convert) for name, value in kwargs.items()}
        result = self._kernel(keys, *wide_args, **wide_kwargs)
        given = {**dict(zip(self._names, args)), **kwargs}
        originals = {}
        if self._written:
            copies = {**dict(zip(self._names, wide_args)), **wide_kwargs}
            for name in self._written:
                if isinstance(given.get(name), torch.Tensor):
                    write_back(given[name], copies[name])
                    originals[id(copies[name])] = given[name]
        several = isinstance(result, (tuple, list))
        results = []
        for place, value in enumerate(result if several else (result,)):
            if id(value) in originals:
                value = originals[id(value)]
            elif isinstance(value, torch.Tensor) and self._is_reduced(place, given):
                value = cast(value, _NARROWER[dtype].get(value.dtype, value.dtype))
            results.append(value)
        return type(result)(results) if several else results[0]

    def _is_reduced(self, place: int, given: dict[str, Any]) -> bool:
        """Whether a GPU would return the result at `place` in reduced precision."""
        if place < len(self._returns) and self._returns[place] in _AUXILIARY:
            return False
        if given.get("dtype") is not None:
            return given["dtype"] in WIDER
        if place == 0 and "norm" in self._schema.name:
            # The normalisations take float32 parameters beside an input in half.
            return reduced_dtype([given[self._names[0]]]) is not None
        tensors = [value for name, value in given.items() if isinstance(value, torch.Tensor) and name not in _AUXILIARY]
        # As in type promotion, a tensor without dimensions gives way to the others.
        deciding = [tensor for tensor in tensors if tensor.dim()] or tensors
        return not any(tensor.dtype in _SINGLE for tensor in deciding)


def _widen_all(value: Any, convert: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return convert(value) if value.dtype in WIDER else value
    if isinstance(value, list):
        return [_widen_all(item, convert) for item in value]
    return WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def write_back(target: torch.Tensor, source: torch.Tensor) -> None:
    if source is not target:
        if target.shape != source.shape:
            target.resize_(source.shape)
        # Autograd has already counted this write, and would take a second for tampering.
        (target.data if target.layout is torch.strided else target).copy_(source)
