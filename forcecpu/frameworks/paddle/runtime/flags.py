"""Flags, random state, profiling and the other calls into the CUDA runtime."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from typing import Any

import paddle
from paddle.base import core, framework

from ....accounting import errors, policy
from ....patching.patches import Patches
from ..core import default_place
from ..core.reporting import report
from .availability import answering, provide

Function = Callable[..., Any]

_ACCELERATOR_FLAG = re.compile(
    r"FLAGS_\w*(gpu|cuda|cudnn|cublas|nccl|xpu|npu|cinn|flash_attn|conv|gemm|deterministic)\w*"
)
_FLAG_DEFAULTS = {
    "FLAGS_conv2d_disable_cudnn": False,
    "FLAGS_conv_workspace_size_limit": 512,
    "FLAGS_cudnn_batchnorm_spatial_persistent": False,
    "FLAGS_cudnn_deterministic": False,
    "FLAGS_cudnn_exhaustive_search": False,
    "FLAGS_cudnn_exhaustive_search_times": -1,
    "FLAGS_embedding_deterministic": 0,
    "FLAGS_enable_cublas_tensor_op_math": False,
    "FLAGS_flash_attn_version": 2,
    "FLAGS_selected_gpus": "",
    "FLAGS_sync_nccl_allreduce": True,
}
_IDLE = (
    "_cuda_synchronize _device_synchronize cuda_empty_cache nvprof_disable_record_event nvprof_enable_record_event"
    " nvprof_init nvprof_nvtx_pop nvprof_nvtx_push nvprof_start nvprof_stop"
).split()
_NO_EQUIVALENT = {
    "cudart": "Take out the direct call to the CUDA runtime.",
    "allocate_record_table": "The GPU's allocator keeps no record here: read forcecpu's log instead.",
    "allocate_record_plot": "The GPU's allocator keeps no record here: read forcecpu's log instead.",
}

_TIMER_ONLY = (
    "forcecpu: the profiler of Paddle's GPU build cannot trace without the GPU, and only times steps."
    " Paddle's CPU build gives a full trace."
)

_flags: dict[str, Any] = dict(_FLAG_DEFAULTS)


def install(patches: Patches) -> None:
    patches.around(framework, "set_flags", _setting_flags)
    patches.around(framework, "get_flags", _getting_flags)
    generator = core.default_cpu_generator
    state = answering("paddle.get_cuda_rng_state", "gpu", lambda: [generator().get_state()])
    patches.around(paddle.framework.random, "get_cuda_rng_state", state)
    patches.around(paddle.framework.random, "set_cuda_rng_state", _restoring_random_state)
    for name in ("default_cuda_generator", "default_xpu_generator"):
        provide(patches, name, generator)
    for name in _IDLE:
        provide(patches, name, lambda: None)
    patches.around(paddle.profiler.profiler, "_get_supported_targets", _host_targets)
    patches.wrap(paddle.profiler.Profiler, "__init__", _profiling)
    for module in filter(None, (paddle.device.cuda, getattr(paddle, "cuda", None))):
        for name, hint in _NO_EQUIVALENT.items():
            patches.wrap(module, name, _refusing(f"{module.__name__}.{name}", hint), optional=True)
    if hasattr(paddle, "cuda"):
        patches.wrap(paddle.cuda, "check_error", _checking, optional=True)


def _is_lacking(flag: Any) -> bool:
    """Whether this is a flag that only other builds have."""
    named = policy.redirecting and isinstance(flag, str) and _ACCELERATOR_FLAG.fullmatch(flag)
    return bool(named) and not core.globals().is_public(flag)


def _setting_flags(original: Function) -> Function:
    def set_flags(flags: Any) -> None:
        if isinstance(flags, dict) and (lacking := {flag: flags[flag] for flag in flags if _is_lacking(flag)}):
            report("device", "paddle.set_flags", "gpu", explicit=False)
            _flags.update(lacking)
            flags = {flag: value for flag, value in flags.items() if flag not in lacking}
        original(flags)

    return set_flags


def _getting_flags(original: Function) -> Function:
    def get_flags(flags: Any) -> dict[str, Any]:
        try:
            return original(flags)
        except ValueError:
            names = [flags] if isinstance(flags, str) else flags
            kept = {name: _flags[name] for name in names if name in _flags and _is_lacking(name)}
            if not kept:
                raise
        return {name: kept[name] if name in kept else original(name)[name] for name in names}

    return get_flags


def _restoring_random_state(original: Function) -> Function:
    def set_cuda_rng_state(state_list: Any) -> None:
        if not policy.redirecting:
            original(state_list)
        elif state_list:
            core.default_cpu_generator().set_state(state_list[0])

    return set_cuda_rng_state


def _host_targets(original: Function) -> Function:
    return lambda: [paddle.profiler.ProfilerTarget.CPU] if policy.redirecting else original()


def _profiling(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    cpu = paddle.profiler.ProfilerTarget.CPU
    if any(target != cpu for target in kwargs.get("targets") or ()):
        if policy.request("device", "paddle", "paddle.profiler.Profiler", "gpu"):
            kwargs["targets"] = [cpu]
    if policy.redirecting and default_place.CUDA_BUILD and not kwargs.get("timer_only"):
        # Whatever its targets, this build's tracer starts by synchronising with the GPU.
        warnings.warn(_TIMER_ONLY, stacklevel=2)
        kwargs["timer_only"] = True
    return wrapped(*args, **kwargs)


def _refusing(api: str, hint: str) -> Function:
    def refuse(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if policy.request("device", "paddle", api, "gpu"):
            raise errors.unsupported(api, hint)
        return wrapped(*args, **kwargs)

    return refuse


def _checking(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    status = next(iter((*args, *kwargs.values())), None)
    if not policy.redirecting or status is None:
        return wrapped(*args, **kwargs)
    if status != 0:
        raise RuntimeError(f"CUDA error {status}")
    return None
