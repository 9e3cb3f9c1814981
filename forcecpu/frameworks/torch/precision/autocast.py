"""Carries out an accelerator's autocast with the CPU's.

A region sets torch's flags for CUDA, and tracking copies them to the CPU's for each operator on the GPU. Until the
program puts something on the GPU the region has no effect, as on any machine without one.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ....accounting import policy
from ....introspection import frames
from ....patching.patches import Patches
from .. import compat
from ..core import autocast_flags, devices, placement
from ..core.autocast_flags import Flags
from ..core.devices import gpu_name, placement_of
from ..core.state import state
from ..core.tracking import tracking
from ..core.triggers import first_autocast, first_request, notice


class _Region:
    def __init__(self, context: Any, before: Flags) -> None:
        self.context = context
        self.before = before


def install(patches: Patches) -> None:
    patches.redirect(compat.Autocast, "__init__", _init)
    patches.wrap(compat.Autocast, "__enter__", _enter)
    patches.wrap(compat.Autocast, "__exit__", _exit)
    first_request.add(patches, _begin)


def _begin(patches: Patches) -> None:
    _patch_custom_fwd(patches)
    for name in ("set_autocast_enabled", "set_autocast_dtype", "set_autocast_gpu_dtype"):
        patches.redirect(torch, name, _set_by_hand, optional=True, rebind=False)
    first_autocast.add(patches, _answer_for_gpu_tensors)
    # The first upload may come inside a region, which takes effect from there on.
    if state.thread.autocast_regions:
        autocast_flags.restore(state.thread.autocast_regions[0].before)
    for region in state.thread.autocast_regions:
        region.before = autocast_flags.current()
        _apply(region.context)


def _answer_for_gpu_tensors(patches: Patches) -> None:
    def translated(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return wrapped("cuda") if any(map(placement_of, (*args, *kwargs.values()))) else wrapped(*args, **kwargs)

    def for_checkpoint(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        device_type = wrapped(*args, **kwargs)
        return "cuda" if device_type == "cpu" else device_type

    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        patches.wrap(torch, name, translated, optional=True, rebind=False)
    # Checkpointing saves the autocast state of the CPU, and of the one other device that its arguments name.
    patches.on_import(
        "torch.utils.checkpoint",
        lambda module: patches.wrap(module, "_infer_device_type", for_checkpoint, optional=True, rebind=False),
    )


def _init(wrapped: Any, context: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    given = {**dict(zip(compat.AUTOCAST_PARAMETERS, args)), **kwargs}
    device = given.get("device_type", None if compat.HAS_CPU_AUTOCAST else "cuda")
    if gpu := placement_of(device):
        device = gpu.type
    if not (isinstance(device, str) and gpu_name(device)):
        return wrapped(*args, **kwargs)
    # torch would look for the GPU, and switch the region off for good.
    on_cpu = {"device_type": "cpu", "dtype": torch.bfloat16} if compat.HAS_CPU_AUTOCAST else {}
    wrapped(**{**given, **on_cpu, "enabled": False})
    context.device = device if autocast_flags.is_known(device) else "cuda"
    context.fast_dtype = given.get("dtype") or autocast_flags.current().gpu_dtype
    context._enabled = given.get("enabled", True)


def _enter(wrapped: Any, context: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tracking.has_met_autocast = True
    on_cpu, regions = policy.on_cpu(), state.thread.autocast_regions
    if not compat.HAS_CPU_AUTOCAST:
        context.device, context.fast_dtype = "cuda", torch.float16
    if (first_request.fired or not on_cpu) and context._enabled and gpu_name(context.device):
        policy.request("device", "torch", "torch.autocast", context.device)
    if context._enabled and context.device == "cpu":
        notice(context.fast_dtype)
    if not on_cpu or not (regions or gpu_name(context.device)):
        return wrapped(*args, **kwargs)
    region = _Region(context, autocast_flags.current())
    result = wrapped(*args, **kwargs)
    regions.append(region)
    if first_request.fired:
        _apply(context)
    elif context.device == "cuda":
        autocast_flags.restore(autocast_flags.current()._replace(gpu=False))
    return result


def _exit(wrapped: Any, context: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = wrapped(*args, **kwargs)
    for region in reversed(state.thread.autocast_regions):
        if region.context is context:
            state.thread.autocast_regions.remove(region)
            autocast_flags.restore(region.before)
            if not first_request.fired and context._enabled and context.device == "cuda":
                # torch's own warning, held back until it was sure to be true.
                warnings.warn("CUDA is not available. Disabling autocast.", stacklevel=2)
            break
    return result


def _apply(context: Any) -> None:
    if gpu_name(context.device):
        _set_gpu(bool(context._enabled), context.fast_dtype)
    elif context.device == "cpu":
        autocast_flags.set_cpu(bool(context._enabled), context.fast_dtype)


def _set_gpu(enabled: bool, dtype: torch.dtype) -> None:
    if enabled:
        tracking.has_met_autocast = True
        notice(dtype)
        first_autocast.fire()
    autocast_flags.set_gpu(enabled, dtype)
    if placement.thread.running or placement.thread.is_compiled or autocast_flags.is_shared():
        autocast_flags.lend_to_gpu(enabled, dtype)


def _set_by_hand(wrapped: Callable[..., None], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    device = next((value for value in (*args, *kwargs.values()) if isinstance(value, str)), "cuda")
    if device == "cuda" and not frames.called_by_framework():
        flags = autocast_flags.current()
        _set_gpu(flags.gpu, flags.gpu_dtype)


def _patch_custom_fwd(patches: Patches) -> None:
    """Its `cast_inputs` passes over the tensors that are not on the device that it was given."""

    def let_dynamo_in(dynamo: Any) -> None:
        if hasattr(dynamo, "dont_skip_tracing"):
            traced = dynamo.dont_skip_tracing(_cast_inputs)
            traced.__module__, traced.__qualname__ = _cast_inputs.__module__, _cast_inputs.__qualname__
            patches.set(compat.autocast_mode, "_cast", traced, stacks=True)

    patches.set(compat.autocast_mode, "_cast", _cast_inputs)
    patches.on_import("torch._dynamo", let_dynamo_in)


def _cast_inputs(value: Any, *args: Any) -> Any:
    if isinstance(value, torch.Tensor):
        eligible = value.is_floating_point() and value.dtype is not torch.float64
        return value.to(args[-1]) if eligible and (compat.is_compiling() or _is_on(args[0], value)) else value
    if isinstance(value, Mapping):
        return {key: _cast_inputs(item, *args) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)([_cast_inputs(item, *args) for item in value])
    return value


def _is_on(device_type: Any, tensor: Any) -> bool:
    """Before torch 2.4 there is no device type, and the argument in its place is the dtype."""
    return autocast_flags.is_shared() or bool(placement.of(tensor)) != devices.is_host(device_type)
