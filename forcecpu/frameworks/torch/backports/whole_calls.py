"""Calls that count as one operator: those of TorchScript and of stand-ins."""

from __future__ import annotations

import re
from functools import partial
from itertools import chain
from typing import Any

import torch

from ....accounting import errors
from ....patching.patches import Patches
from ....rules import scope
from ...common.stubs import Function
from .. import compat
from ..core import placement, tracking
from ..core.placement import thread
from ..core.triggers import first_request
from . import calls, draws, widening

_FIXES_DTYPES = re.compile(r"aten::to\(|Tensor = prim::GetAttr")


def install(patches: Patches) -> None:
    scope.state.as_one_operator["torch"] = _run_stand_in
    first_request.add(patches, _watch_scripts)


def _run_stand_in(stand_in: Function, args: Any, kwargs: Any) -> Any:
    if not tracking.tracking.is_on:
        return stand_in(*args, **kwargs)
    return tracking.follow(partial(calls.without_autocast, stand_in), args, kwargs)


def _watch_scripts(patches: Patches) -> None:
    if not hasattr(compat.C.ScriptMethod, "owner"):
        patches.wrap(torch.jit.ScriptModule, "__call__", _call_module)
    for callable_type in (compat.C.ScriptFunction, compat.C.ScriptMethod):
        patches.wrap(callable_type, "__call__", _call, stacks=True)


def _call_module(wrapped: Any, module: Any, args: Any, kwargs: Any) -> Any:
    """A module's arguments include its weights, to which its methods cannot lead us."""
    weight = next(chain(module.parameters(), module.buffers()), None)
    return tracking.follow(wrapped, args, kwargs, weight is not None and placement.of(weight))


def _call(wrapped: Any, script: Any, args: Any, kwargs: Any) -> Any:
    """A graph's operators pass no wrapper, so the whole call draws from the GPU's stream and is widened."""
    if not thread.running:
        return wrapped(*args, **kwargs)
    halves = {each.dtype for each in widening.tensors_in((*args, *kwargs.values()))} & {torch.float16, torch.bfloat16}
    if not halves:
        return draws.draw(wrapped, *args, **kwargs)
    if _FIXES_DTYPES.search(str(script.inlined_graph)):
        hint = "Run it in float32 or without TorchScript, or use torch 1.13 or later."
        raise errors.unsupported("TorchScript in half precision that has weights or converts dtypes", hint)
    return widening.call("", partial(draws.draw, wrapped), args, kwargs, halves.pop(), torch.float32)
