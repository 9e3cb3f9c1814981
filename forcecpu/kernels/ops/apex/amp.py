"""apex.amp. O1 is torch's autocast, left on; O2 and O3 cast the model. Losses are scaled as apex scales them."""

from __future__ import annotations

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from .... import state
from .scaling import Scaler, Stepper

__all__ = [
    "disable_casts",
    "float_function",
    "half_function",
    "init",
    "initialize",
    "load_state_dict",
    "master_params",
    "promote_function",
    "register_float_function",
    "register_half_function",
    "register_promote_function",
    "scale_loss",
    "state_dict",
]

# The model's dtype, whether functions cast, whether batch norm stays in float32, master weights, and the loss scale.
_LEVELS = {
    "O0": (torch.float32, False, None, False, 1.0),
    "O1": (None, True, None, None, "dynamic"),
    "O2": (torch.float16, False, True, True, "dynamic"),
    "O3": (torch.float16, False, False, False, 1.0),
}


class _State:
    def __init__(self) -> None:
        self.scalers: list[Scaler] = []
        self.is_initialized = self.casts = False
        self.region = contextlib.ExitStack()

    def reset(self) -> None:
        self.region.close()
        self.scalers, self.is_initialized, self.casts = [], False, False


_state = _State()
state.resets.append(_state.reset)


def initialize(
    models: Any,
    optimizers: Any = None,
    enabled: bool = True,
    opt_level: str = "O1",
    cast_model_type: Any = None,
    patch_torch_functions: bool | None = None,
    keep_batchnorm_fp32: bool | str | None = None,
    master_weights: bool | None = None,
    loss_scale: float | str | None = None,
    cast_model_outputs: Any = None,
    num_losses: int = 1,
    verbosity: int = 1,
    min_loss_scale: float | None = None,
    max_loss_scale: float = 2.0**24,
) -> Any:
    if enabled and opt_level not in _LEVELS:
        raise RuntimeError(f"opt_level is one of {', '.join(_LEVELS)}, with the letter O, not {opt_level!r}")
    _state.reset()
    _state.is_initialized = True
    if enabled:
        given = (cast_model_type, patch_torch_functions, keep_batchnorm_fp32, master_weights, loss_scale)
        options: list[Any] = [usual if own is None else own for own, usual in zip(given, _LEVELS[opt_level])]
        dtype, _state.casts, keeps_batch_norm, has_masters, scale = options
        for model in _listed(models):
            if dtype:
                _cast_model(model, dtype, keeps_batch_norm in (True, "True"))
            if dtype or cast_model_outputs:
                model.forward = _Casting(model.forward, dtype, cast_model_outputs or torch.float32)
        for optimizer in _listed(optimizers):
            optimizer._amp_stash = Stepper(optimizer, bool(has_masters), disable_casts)
        _state.scalers = [Scaler(scale, min_loss_scale, max_loss_scale) for _ in range(num_losses)]
        if _state.casts:
            _state.region.enter_context(_autocast(True))
    return models if optimizers is None else (models, optimizers)


def init(enabled: bool = True, loss_scale: float | str = "dynamic", *args: Any, **kwargs: Any) -> Any:
    """The older interface: O1, with a handle that meets each optimiser at its first backward pass."""
    initialize([], enabled=enabled, loss_scale=loss_scale)

    def scale(loss: Tensor, optimizer: Any) -> Any:
        if enabled and not hasattr(optimizer, "_amp_stash"):
            optimizer._amp_stash = Stepper(optimizer, False, disable_casts)
        return scale_loss(loss, optimizer)

    return SimpleNamespace(scale_loss=scale, is_active=lambda: enabled)


@contextlib.contextmanager
def scale_loss(
    loss: Tensor,
    optimizers: Any,
    loss_id: int = 0,
    model: Any = None,
    delay_unscale: bool = False,
    delay_overflow_check: bool = False,
) -> Iterator[Tensor]:
    if not _state.is_initialized:
        raise RuntimeError("amp.initialize has to be called before amp.scale_loss")
    if not _state.scalers:
        yield loss
        return
    scaler, steppers = _state.scalers[loss_id], [optimizer._amp_stash for optimizer in _listed(optimizers)]
    for stepper in steppers:
        stepper.set_aside()
    yield loss.float() * scaler.scale
    if not delay_unscale:
        are_finite = [stepper.unscale(scaler.scale) for stepper in steppers]
        if not delay_overflow_check and scaler.update(all(are_finite)):
            for stepper in steppers:
                stepper.skips = True


def master_params(optimizer: Any) -> Iterator[Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def state_dict(destination: Any = None) -> Any:
    destination = OrderedDict() if destination is None else destination
    for index, scaler in enumerate(_state.scalers):
        destination[f"loss_scaler{index}"] = {"loss_scale": scaler.scale, "unskipped": scaler.unskipped}
    return destination


def load_state_dict(state_dict: Mapping[str, Any]) -> None:
    if unexpected := [key for key in state_dict if "loss_scaler" not in key]:
        raise RuntimeError(f"unexpected keys in amp's state_dict: {', '.join(unexpected)}")
    for scaler, saved in zip(_state.scalers, state_dict.values()):
        scaler.scale, scaler.unskipped = saved["loss_scale"], saved["unskipped"]


def disable_casts() -> Any:
    return _autocast(False) if _state.casts else contextlib.nullcontext()


def half_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return _with_arguments_as(lambda values: torch.float16, function)


def float_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return _with_arguments_as(lambda values: torch.float32, function)


def promote_function(function: Callable[..., Any]) -> Callable[..., Any]:
    def widest(values: Any) -> Any:
        dtypes = [value.dtype for value in values if isinstance(value, Tensor) and value.is_floating_point()]
        return functools.reduce(torch.promote_types, dtypes, torch.float16)

    return _with_arguments_as(widest, function)


def register_half_function(module: Any, name: str) -> None:
    setattr(module, name, half_function(getattr(module, name)))


def register_float_function(module: Any, name: str) -> None:
    setattr(module, name, float_function(getattr(module, name)))


def register_promote_function(module: Any, name: str) -> None:
    setattr(module, name, promote_function(getattr(module, name)))


def _with_arguments_as(choose: Callable[[Any], Any], function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _state.casts and torch.is_autocast_enabled():
            args, kwargs = _cast((args, kwargs), choose((*args, *kwargs.values())))
        return function(*args, **kwargs)

    return call


def _autocast(enabled: bool) -> Any:
    if hasattr(torch, "autocast"):
        # The region outlasts the optimiser's steps, after which a cached cast of a weight would be stale.
        return torch.autocast("cuda", torch.float16, enabled, cache_enabled=False)
    return torch.cuda.amp.autocast(enabled)


def _cast_model(model: nn.Module, dtype: Any, keeps_batch_norm: bool) -> None:
    for module in model.modules():
        if not (keeps_batch_norm and isinstance(module, nn.modules.batchnorm._BatchNorm) and module.affine):
            for tensor in (*module.parameters(False), *module.buffers(False)):
                tensor.data = _cast(tensor.data, dtype)
    model._register_state_dict_hook(_save_in_float32)


def _save_in_float32(module: nn.Module, saved: dict[str, Any], prefix: str, metadata: object) -> None:
    halves = [key for key in saved if key.startswith(prefix) and getattr(saved[key], "dtype", None) == torch.float16]
    saved.update({key: saved[key].float() for key in halves})


class _Casting:
    """A model's forward. As an object it follows the model through a deep copy, where a closure would not."""

    def __init__(self, forward: Callable[..., Any], inputs: Any, outputs: Any) -> None:
        self.__wrapped__, self._inputs, self._outputs = forward, inputs, outputs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._inputs:
            args, kwargs = _cast((args, kwargs), self._inputs)
        return _cast(self.__wrapped__(*args, **kwargs), self._outputs)


def _cast(value: Any, dtype: Any) -> Any:
    if isinstance(value, Tensor):
        return value.to(dtype) if value.is_floating_point() else value
    if hasattr(value, "to") and not isinstance(value, type):
        return value.to(dtype)
    if isinstance(value, Mapping):
        return {key: _cast(item, dtype) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))(_cast(item, dtype) for item in value)
    return value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
