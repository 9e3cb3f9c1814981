"""Profilers and NVTX ranges. What would have run on the GPU shows up as CPU time."""

from __future__ import annotations

import itertools
from contextlib import nullcontext
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ...common.stubs import nothing
from .. import compat
from ..core.stubs import Stubs


def install(patches: Patches) -> None:
    # Tracing CUDA creates a context.
    patches.on_import("torch.profiler", lambda module: _patch_profiler(patches, module))
    if not compat.HAS_MODES:
        patches.wrap(torch.autograd.profiler.profile, "__init__", _autograd_profile_init)
    patches.on_import("torch.cuda.nvtx", lambda module: _patch_nvtx(patches, module))
    idle = {"init": nothing, "start": nothing, "stop": nothing}
    patches.on_import("torch.cuda.profiler", lambda cuda: Stubs(patches, cuda).silently(**idle, profile=nullcontext))
    patches.redirect(torch.autograd.profiler.emit_nvtx, "__enter__", _enter_disabled)


def _patch_profiler(patches: Patches, profiler: Any) -> None:
    patches.redirect(profiler, "supported_activities", lambda *_: {profiler.ProfilerActivity.CPU}, optional=True)
    patches.wrap(profiler.profile, "__init__", _profile_init)


def _autograd_profile_init(wrapped: Any, profile: Any, args: Any, kwargs: Any) -> None:
    """Later versions go on without the GPU by themselves."""
    given = dict(zip(("enabled", "use_cuda"), args), **kwargs)
    if given.get("use_cuda") and policy.request("default", "torch", "torch.autograd.profiler.profile", "cuda"):
        args, kwargs = ((args[0], False, *args[2:]), kwargs) if args[1:] else (args, {**kwargs, "use_cuda": False})
    wrapped(*args, **kwargs)


def _profile_init(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    cpu = torch.profiler.ProfilerActivity.CPU
    activities = list(kwargs.get("activities") or ())
    traces_gpu = kwargs.get("use_cuda") or any(activity != cpu for activity in activities)
    # torch itself goes on without the GPU here, so this is no explicit request.
    if traces_gpu and policy.request("default", "torch", "torch.profiler.profile", "cuda"):
        activities = [cpu]
        kwargs.pop("use_cuda", None)
    return wrapped(*args, **({**kwargs, "activities": activities} if activities else kwargs))


def _enter_disabled(wrapped: Any, self: Any, args: Any, kwargs: Any) -> Any:
    self.enabled = False
    return wrapped(*args, **kwargs)


def _patch_nvtx(patches: Patches, module: Any) -> None:
    open_ranges: list[str] = []
    numbers = itertools.count(1)

    def push(msg: str) -> int:
        open_ranges.append(msg)
        return len(open_ranges) - 1

    def pop() -> int:
        level = len(open_ranges) - 1
        del open_ranges[-1:]
        return level

    Stubs(patches, module).silently(
        range_push=push, range_pop=pop, range_start=lambda msg: next(numbers), range_end=nothing, mark=nothing
    )
