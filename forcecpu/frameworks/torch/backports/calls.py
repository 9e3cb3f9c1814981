"""What happens to a wrapped operator's call: tracking, then autocast, half precision, corrections and draws."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ...common.stubs import Function
from .. import compat
from ..core import autocast_flags, placement
from ..core.placement import thread
from ..core.tracking import has_rule, track, tracking
from ..core.triggers import first_half
from . import casting, corrections, draws, schemas, widening

_HALVES = (torch.float16, torch.bfloat16)
_is_casting = compat.C.is_autocast_enabled


def caller(name: str, original: Function) -> Function:
    """Gives the function that carries out `original(*args, **kwargs)` for its `args` and `kwargs`."""
    name = schemas.operator_name(name)
    kernel = _kernel(name, original)
    in_any_dtype = partial(_in_any_dtype, name, kernel)

    def call(args: Any, kwargs: dict[str, Any]) -> Any:
        if not tracking.is_on:
            return original(*args, **kwargs)
        function = in_any_dtype if first_half.fired and schemas.computes(name) and not has_rule(original) else kernel
        if thread.running is None:
            return track(None, function, (), args, kwargs)
        return function(*args, **kwargs)

    return call


def _kernel(name: str, original: Function) -> Function:
    if draws.OPERATORS.fullmatch(name):
        return partial(draws.draw, original)
    if draws.RECURRENT.fullmatch(name):
        return lambda *args: draws.draw(original, *args) if draws.has_dropout(args) else original(*args)
    if correction := corrections.BY_OPERATOR.get(name):
        corrected = partial(correction, original)
        return lambda *args, **kwargs: (corrected if thread.running else original)(*args, **kwargs)
    return original


def _in_any_dtype(name: str, kernel: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The CPU has few kernels for half, and those add in half. On a GPU's behalf they are never used."""
    on_gpu = thread.running or autocast_flags.is_shared()
    if on_gpu and _is_casting():
        args, kwargs = casting.cast_arguments(name, args, kwargs)
    half = _half_among((*args, *kwargs.values()))
    if half is None:
        return kernel(*args, **kwargs)
    if name == "__getitem__" and not _gathers(args[1]):
        return kernel(*args)
    # Picking rows is exact, and a table is large. Only their gradient is a sum.
    if not on_gpu or (name in schemas.PICKING and not (torch.is_grad_enabled() and args and args[0].requires_grad)):
        try:
            return kernel(*args, **kwargs)
        except RuntimeError as error:
            if not compat.DTYPE_REFUSAL.search(str(error)):
                raise
    # A method written in Python calls wrapped operators, which would lower its arguments again.
    return widening.call(name, partial(without_autocast, kernel), args, kwargs, half, torch.float32)


def without_autocast(kernel: Function, /, *args: Any, **kwargs: Any) -> Any:
    was_casting = _is_casting()
    try:
        compat.C.set_autocast_enabled(False)
        return kernel(*args, **kwargs)
    finally:
        compat.C.set_autocast_enabled(was_casting)


def _gathers(index: Any) -> bool:
    """Any other index gives a view."""
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, list) or getattr(part, "ndim", 0) for part in parts)


def _half_among(values: tuple[Any, ...]) -> Any:
    with placement.without_overrides():
        dtypes = [tensor.dtype for tensor in widening.tensors_in(values)]
    dtypes += [value for value in values if type(value) is torch.dtype]
    return next((dtype for dtype in dtypes if dtype in _HALVES), None)
