"""Profilers and NVTX ranges. What would have run on the GPU shows up as CPU time."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ..core import stubs
from ..core.stubs import nothing

_CPU = torch.profiler.ProfilerActivity.CPU


def install(patches: Patches) -> None:
    patches.wrap(torch.profiler, "supported_activities", _supported_activities)
    patches.wrap(torch.profiler.profile, "__init__", _profile_init)
    patches.on_import("torch.cuda.nvtx", lambda module: _patch_nvtx(patches, module))
    patches.on_import(
        "torch.cuda.profiler",
        lambda module: stubs.chores(
            patches, module, init=nothing, start=nothing, stop=nothing, profile=contextlib.nullcontext
        ),
    )
    patches.wrap(torch.autograd.profiler.emit_nvtx, "__enter__", _enter_disabled)


def _supported_activities(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    # Tracing CUDA creates a context.
    return {_CPU} if policy.redirecting else wrapped(*args, **kwargs)


def _profile_init(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    activities = list(kwargs.get("activities") or ())
    traces_gpu = kwargs.get("use_cuda") or any(activity != _CPU for activity in activities)
    # torch itself goes on without the GPU here, so this is no explicit request.
    if traces_gpu and policy.request("default", "torch", "torch.profiler.profile", "cuda"):
        activities = [_CPU]
        kwargs.pop("use_cuda", None)
    return wrapped(*args, **({**kwargs, "activities": activities} if activities else kwargs))


def _enter_disabled(wrapped: Any, self: Any, args: Any, kwargs: Any) -> Any:
    if policy.redirecting:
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

    stubs.chores(
        patches,
        module,
        range_push=push,
        range_pop=pop,
        range_start=lambda msg: next(numbers),
        range_end=nothing,
        mark=nothing,
    )
