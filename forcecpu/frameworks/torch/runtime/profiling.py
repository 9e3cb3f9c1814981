"""Profilers and NVTX ranges. What would have run on the GPU shows up as CPU time."""

from __future__ import annotations

import itertools
from contextlib import nullcontext
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ...common.stubs import nothing
from ..core.stubs import Stubs

_CPU = torch.profiler.ProfilerActivity.CPU


def install(patches: Patches) -> None:
    # Tracing CUDA creates a context.
    patches.redirect(torch.profiler, "supported_activities", lambda *_: {_CPU})
    patches.wrap(torch.profiler.profile, "__init__", _profile_init)
    patches.on_import("torch.cuda.nvtx", lambda module: _patch_nvtx(patches, module))
    idle = {"init": nothing, "start": nothing, "stop": nothing}
    patches.on_import("torch.cuda.profiler", lambda cuda: Stubs(patches, cuda).silently(**idle, profile=nullcontext))
    patches.redirect(torch.autograd.profiler.emit_nvtx, "__enter__", _enter_disabled)


def _profile_init(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    activities = list(kwargs.get("activities") or ())
    traces_gpu = kwargs.get("use_cuda") or any(activity != _CPU for activity in activities)
    # torch itself goes on without the GPU here, so this is no explicit request.
    if traces_gpu and policy.request("default", "torch", "torch.profiler.profile", "cuda"):
        activities = [_CPU]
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
