"""TorchScript's operators pass no wrapper, so a whole call draws from the GPU's stream and is widened."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import torch

from ....accounting import errors
from ....patching.patches import Patches
from .. import compat
from ..core.placement import thread
from ..core.triggers import first_request
from . import draws, widening

_FIXES_DTYPES = re.compile(r"aten::to\(|Tensor = prim::GetAttr")


@first_request.defers
def install(patches: Patches) -> None:
    for callable_type in (compat.C.ScriptFunction, compat.C.ScriptMethod):
        patches.wrap(callable_type, "__call__", _call)


def _call(wrapped: Any, script: Any, args: Any, kwargs: Any) -> Any:
    if not thread.running:
        return wrapped(*args, **kwargs)
    halves = {each.dtype for each in widening.tensors_in((*args, *kwargs.values()))} & {torch.float16, torch.bfloat16}
    if not halves:
        return draws.draw(wrapped, *args, **kwargs)
    if _FIXES_DTYPES.search(str(script.inlined_graph)):
        hint = "Run it in float32 or without TorchScript, or use torch 1.13 or later."
        raise errors.unsupported("TorchScript in half precision that has weights or converts dtypes", hint)
    return widening.call("", partial(draws.draw, wrapped), args, kwargs, halves.pop(), torch.float32)
