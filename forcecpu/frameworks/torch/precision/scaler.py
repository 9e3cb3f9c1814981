"""Makes an accelerator's GradScaler scale, and skip steps, as it does on a GPU.

Gradients in half underflow without it on any device. Until the program puts something on the GPU the scaler
stays disabled, as on any machine without one.
"""

from __future__ import annotations

import inspect
import warnings
from collections import defaultdict
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ...common.stubs import constant
from .. import compat
from ..core.devices import gpu_name
from ..core.state import state
from ..core.triggers import first_request
from .scaler_kernels import first_scale


def install(patches: Patches) -> None:
    scaler = torch.amp.GradScaler if compat.SCALER_TAKES_DEVICE else torch.cuda.amp.GradScaler
    patches.wrap(scaler, "__init__", _init)
    patches.wrap(scaler, "load_state_dict", _load_state_dict)
    patches.wrap(scaler, "scale", _scale)
    if not compat.SCALER_TAKES_DEVICE:
        module = torch.cuda.amp.grad_scaler
        patches.redirect(module, "amp_definitely_not_available", constant(False), optional=True, rebind=False)
        patches.redirect(module._MultiDeviceReplicator, "__init__", _replicator_init)
    first_request.add(patches, _wake)


def _init(wrapped: Any, scaler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    device = (args[0] if args else kwargs.get("device", "cuda")) if compat.SCALER_TAKES_DEVICE else "cuda"
    name, on_cpu = gpu_name(device), policy.on_cpu()
    if name and on_cpu and compat.SCALER_TAKES_DEVICE:
        args, kwargs = ("cpu", *args[1:]), {key: value for key, value in kwargs.items() if key != "device"}
    if on_cpu and compat.SCALER_ASKS_FOR_GPU:
        _init_without_gpu(wrapped, scaler, args, kwargs)
    else:
        wrapped(*args, **kwargs)
    if name and scaler._enabled:
        if first_request.fired or not on_cpu:
            policy.request("device", "torch", "torch.amp.GradScaler", name)
        else:
            scaler._enabled = False
            state.waiting_scalers[scaler] = name


def _init_without_gpu(wrapped: Any, scaler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """torch would disable the scaler, and keep none of its settings."""
    settings = inspect.signature(wrapped).bind(*args, **kwargs)
    settings.apply_defaults()
    wrapped(enabled=False)
    vars(scaler).update({f"_{name}": value for name, value in settings.arguments.items()})
    scaler._scale, scaler._growth_tracker, scaler._init_growth_tracker = None, None, 0
    scaler._per_optimizer_states = defaultdict(torch.cuda.amp.grad_scaler._refresh_per_optimizer_state)


def _wake(patches: Patches) -> None:
    for scaler in list(state.waiting_scalers):
        scaler._enabled = True


def _load_state_dict(wrapped: Any, scaler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    # A checkpoint is often restored before the model is moved, and a disabled scaler would drop it.
    keeps = scaler in state.waiting_scalers and all((*args, *kwargs.values()))
    enabled, scaler._enabled = scaler._enabled, scaler._enabled or keeps
    try:
        wrapped(*args, **kwargs)
    finally:
        scaler._enabled = enabled


def _scale(wrapped: Any, scaler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Waking between scale() and step() would unscale gradients that were never scaled.
    if state.waiting_scalers and (name := state.waiting_scalers.pop(scaler, None)):
        if scaler._enabled:
            policy.request("device", "torch", "torch.amp.GradScaler", name)
        else:
            warnings.warn("GradScaler is enabled, but CUDA is not available. Disabling.", stacklevel=2)
    if compat.SCALER_TAKES_DEVICE or not (scaler._enabled and policy.on_cpu()):
        return wrapped(*args, **kwargs)
    first_scale.fire()
    return _scale_anywhere(scaler, *args, **kwargs)


def _scale_anywhere(scaler: Any, outputs: Any) -> Any:
    """`scale` for the versions that assert that a loss is on the GPU."""
    if isinstance(outputs, torch.Tensor):
        if scaler._scale is None:
            scaler._lazy_init_scale_growth_tracker(outputs.device)
        return outputs * scaler._scale
    scaled = (_scale_anywhere(scaler, output) for output in outputs)
    return type(outputs)(scaled) if isinstance(outputs, (list, tuple)) else scaled


def _replicator_init(wrapped: Any, replicator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    replicator.master, replicator._per_device_tensors = args[0], {}
