"""Half precision and autocast on a Paddle that has only legacy operators, where they are an error."""

from __future__ import annotations

from typing import Any

from ....accounting import errors
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..core import default_place, placement
from ..core.reporting import report
from ..core.state import state
from . import half, rounding


def install(patches: Patches) -> None:
    patches.wrap(compat.module("amp.auto_cast"), "amp_guard", _guarding)
    patches.around(compat.legacy_ops, "cast", _watching_casts)


def _watching_casts(original: Function) -> Function:
    def cast(x: Any, *options: Any) -> Any:
        result = original(x, *options)
        if result.dtype in half.HALVES:
            half.expect()
            return rounding.to_nearest(x, result) if placement.current >= 0 else result
        return result

    return cast


def _guarding(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    name = default_place.gpu()
    is_on = (args[0] if args else kwargs.get("enable", True)) and "O0" not in (kwargs.get("level"), *args[3:4])
    # A program that has the GPU only by default may be meant for a CPU too, where Paddle warns and goes on.
    if name and is_on and report("device", "paddle.amp.auto_cast", name, explicit=False) and state.last_asked:
        raise errors.unsupported("paddle.amp.auto_cast", half.TOO_OLD)
    return wrapped(*args, **kwargs)
