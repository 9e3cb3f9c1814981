"""paddle.profiler, which traces the CPU alone."""

from __future__ import annotations

import warnings
from typing import Any

from paddle import profiler

from ....accounting import policy
from ....patching.patches import Patches
from .. import compat

_TIMER_ONLY = (
    "forcecpu: the profiler of Paddle's GPU build cannot trace without the GPU, and only times steps."
    " Paddle's CPU build gives a full trace."
)


def install(patches: Patches) -> None:
    patches.redirect(profiler.profiler, "_get_supported_targets", lambda *_: [profiler.ProfilerTarget.CPU])
    patches.wrap(profiler.Profiler, "__init__", _profiling)


def _profiling(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    cpu = profiler.ProfilerTarget.CPU
    traces_gpu = any(target != cpu for target in kwargs.get("targets") or ())
    if traces_gpu and policy.request("device", "paddle", "paddle.profiler.Profiler", "gpu"):
        kwargs["targets"] = [cpu]
    if compat.CUDA_BUILD and not kwargs.get("timer_only") and policy.on_cpu():
        # Whatever its targets, this build's tracer starts by synchronising with the GPU.
        warnings.warn(_TIMER_ONLY, stacklevel=2)
        kwargs["timer_only"] = True
    return wrapped(*args, **kwargs)
