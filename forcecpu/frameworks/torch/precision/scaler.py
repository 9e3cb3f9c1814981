"""Makes an accelerator's GradScaler scale, and skip steps, as it does on a GPU.

Gradients in half underflow without it on any device. Until the program puts something on the GPU the scaler
stays disabled, as on any machine without one.
"""

from __future__ import annotations

import warnings
import weakref
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ..core import first_request
from ..core.devices import gpu_name
from . import installer

_TAKES_DEVICE = hasattr(torch.amp, "GradScaler")

# The scalers that were made before the first request and have not scaled anything yet, with their devices.
_waiting: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def install(patches: Patches) -> None:
    scaler = torch.amp.GradScaler if _TAKES_DEVICE else torch.cuda.amp.GradScaler
    patches.wrap(scaler, "__init__", _init)
    patches.wrap(scaler, "load_state_dict", _load_state_dict)
    patches.wrap(scaler, "scale", _scale)
    if not _TAKES_DEVICE:
        module = torch.cuda.amp.grad_scaler
        patches.wrap(module, "amp_definitely_not_available", _unavailable, rebind=False)
        patches.wrap(module._MultiDeviceReplicator, "__init__", _replicator_init)
    patches.on_undo(_waiting.clear)
    first_request.on_first_use(_wake)


def _init(wrapped: Any, scaler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    device = (args[0] if args else kwargs.get("device", "cuda")) if _TAKES_DEVICE else "cuda"
    name = gpu_name(device)
    if name and policy.redirecting and _TAKES_DEVICE:
        args, kwargs = ("cpu", *args[1:]), {key: value for key, value in kwargs.items() if key != "device"}
    wrapped(*args, **kwargs)
    if name and scaler._enabled:
        if first_request.in_use or not policy.redirecting:
            policy.request("device", "torch", "torch.amp.GradScaler", name)
        else:
            scaler._enabled = False
            _waiting[scaler] = name


def _wake() -> None:
    for scaler in list(_waiting):
        scaler._enabled = True


def _load_state_dict(wrapped: Any, scaler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    # A checkpoint is often restored before the model is moved, and a disabled scaler would drop it.
    keeps = scaler in _waiting and all((*args, *kwargs.values()))
    enabled, scaler._enabled = scaler._enabled, scaler._enabled or keeps
    try:
        wrapped(*args, **kwargs)
    finally:
        scaler._enabled = enabled


def _scale(wrapped: Any, scaler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Waking between scale() and step() would unscale gradients that were never scaled.
    if _waiting and (name := _waiting.pop(scaler, None)):
        if scaler._enabled:
            policy.request("device", "torch", "torch.amp.GradScaler", name)
        else:
            warnings.warn("GradScaler is enabled, but CUDA is not available. Disabling.", stacklevel=2)
    if _TAKES_DEVICE or not (scaler._enabled and policy.redirecting):
        return wrapped(*args, **kwargs)
    installer.require("precision.scaler_kernels")
    return _scale_anywhere(scaler, *args, **kwargs)


def _scale_anywhere(scaler: Any, outputs: Any) -> Any:
    """`scale` for the versions that assert that a loss is on the GPU."""
    if isinstance(outputs, torch.Tensor):
        if scaler._scale is None:
            scaler._lazy_init_scale_growth_tracker(outputs.device)
        return outputs * scaler._scale
    scaled = (_scale_anywhere(scaler, output) for output in outputs)
    return type(outputs)(scaled) if isinstance(outputs, (list, tuple)) else scaled


def _unavailable(wrapped: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return not policy.redirecting and wrapped(*args, **kwargs)


def _replicator_init(wrapped: Any, replicator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    replicator.master, replicator._per_device_tensors = args[0], {}
