"""inference.Config. Its accelerator calls are swallowed, because undoing them later is unreliable."""

from __future__ import annotations

import os
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from paddle import inference

from ....accounting import policy
from ....introspection import frames
from ....patching.patches import Patches
from ....queries import answers
from ....rules import scope
from ...common import host
from ...common.stubs import Function, first_argument
from .. import compat
from ..compat import core, untranslated
from ..core import default_place
from . import half_models
from .predictors import OneDnnFallbackPredictor, Pool

Config = inference.Config
# Taken before any patch.
_uses_gpu, _uses_xpu = Config.use_gpu, Config.use_xpu

_SWITCHES = {
    "enable_use_gpu": "gpu",
    "enable_xpu": "xpu",
    "enable_ipu": "ipu",
    "enable_custom_device": "custom",
    "enable_opencl": "opencl",
    "enable_dlnne": "dlnne",
    "enable_tensorrt_engine": "tensorrt",
}
# Settings that mean nothing without an accelerator, and that raise or log an error on a build without one.
_SETTINGS = (
    "enable_tensorrt_dla enable_tensorrt_explicit_quantization enable_tensorrt_inspector enable_tensorrt_memory_optim"
    " enable_tensorrt_varseqlen enable_tuned_tensorrt_dynamic_shape exp_enable_use_cutlass load_ipu_config"
    " set_exec_stream set_ipu_config set_ipu_custom_info set_trt_dynamic_shape_info set_xpu_config set_xpu_device_id"
).split()

# The getters that each swallowed call sets: to a value, or to the argument with this position, name and default.
_READ_BACK: dict[str, dict[str, Any]] = {
    "enable_use_gpu": {
        "use_gpu": True,
        "memory_pool_init_size_mb": (0, "memory_pool_init_size_mb", 100),
        "gpu_device_id": (1, "device_id", 0),
    },
    "enable_xpu": {"use_xpu": True},
    "set_xpu_device_id": {"xpu_device_id": (0, "device_id", 0)},
    "enable_tensorrt_engine": {
        "tensorrt_engine_enabled": True,
        "tensorrt_precision_mode": (3, "precision_mode", inference.PrecisionType.Float32),
    },
    "enable_tensorrt_dla": {"tensorrt_dla_enabled": True},
    "enable_tensorrt_explicit_quantization": {"tensorrt_explicit_quantization_enabled": True},
    "enable_tensorrt_inspector": {"tensorrt_inspector_enabled": True},
    "enable_tensorrt_varseqlen": {"tensorrt_varseqlen_enabled": True},
    "enable_tuned_tensorrt_dynamic_shape": {
        "tuned_tensorrt_dynamic_shape": True,
        "trt_allow_build_at_runtime": (1, "allow_build_at_runtime", True),
    },
    "set_trt_dynamic_shape_info": {"tensorrt_dynamic_shape_enabled": True},
}

# Facts about the program's configs, which outlast an activation.
_redirected: WeakSet[Any] = WeakSet()
_threads_chosen: WeakSet[Any] = WeakSet()
_given: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()
_buffer_sizes: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def install(patches: Patches) -> None:
    for method in _SWITCHES:
        patches.wrap(Config, method, partial(_switch, method), optional=True)
    for method in _SETTINGS:
        patches.redirect(Config, method, partial(_swallow, method), optional=True)
    for method in ("enable_cinn", "enable_low_precision_io"):
        patches.redirect(Config, method, _unless_redirected, optional=True)
    patches.wrap(Config, "__init__", _copy_marks)
    patches.wrap(Config, "disable_gpu", partial(_note, _leave_gpu))
    patches.wrap(Config, "set_cpu_math_library_num_threads", partial(_note, _threads_chosen.add))
    patches.wrap(Config, "set_model_buffer", _set_model_buffer, optional=True)
    for getter in (getter for getters in _READ_BACK.values() for getter in getters):
        patches.redirect(Config, getter, partial(_read_back, getter), optional=True)
    patches.redirect(Config, "fraction_of_gpu_memory_for_pool", _pool_fraction)
    patches.wrap(inference.PredictorPool, "__new__", partial(_new_pool, inference.create_predictor))
    patches.wrap(inference, "create_predictor", _create_predictor)
    patches.wrap(core, "create_paddle_predictor", _create_legacy_predictor, optional=True)


def _switch(method: str, wrapped: Any, config: Any, args: Any, kwargs: Any) -> None:
    kind = device = _SWITCHES[method]
    nbytes = None
    if kind in ("gpu", "custom"):
        first = args[0] if args else kwargs.get("memory_pool_init_size_mb", kwargs.get("device_type"))
        index = args[1] if len(args) > 1 else kwargs.get("device_id", 0)
        # Libraries read the number from the variable that hides the GPU.
        device = f"{first if kind == 'custom' else kind}:{0 if index == -1 else index}"
        nbytes = first * 2**20 if isinstance(first, int) else None
    api = f"paddle.inference.Config.{method}"
    if not policy.request("allocation" if nbytes else "device", "paddle", api, device, nbytes):
        return wrapped(*args, **kwargs)
    # TensorRT is ignored unless the GPU was enabled as well.
    if kind != "tensorrt":
        _redirected.add(config)
    if kind in ("gpu", "xpu"):
        default_place.commit(device)
    return _swallow(method, wrapped, config, args, kwargs) if config in _redirected else None


def _swallow(method: str, wrapped: Any, config: Any, args: Any, kwargs: Any) -> None:
    for getter, value in _READ_BACK.get(method, {}).items():
        if isinstance(value, tuple):
            position, name, default = value
            value = args[position] if position < len(args) else kwargs.get(name, default)
        _given.setdefault(config, {})[getter] = value


def _leave_gpu(config: Any) -> None:
    _redirected.discard(config)
    _given.get(config, {}).pop("use_gpu", None)


def _unless_redirected(wrapped: Any, config: Any, args: Any, kwargs: Any) -> None:
    """For settings that mean something on a CPU too."""
    if config not in _redirected:
        wrapped(*args, **kwargs)


def _note(note: Function, wrapped: Any, config: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    note(config)


def _set_model_buffer(wrapped: Any, config: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    _buffer_sizes[config] = args[3]


def _read_back(getter: str, wrapped: Any, config: Any, args: Any, kwargs: Any) -> Any:
    truth = wrapped(*args, **kwargs)
    given = _given.get(config, {}).get(getter, truth)
    frame = frames.caller()
    if given == truth or frames.owner(frame) < frames.LIBRARY:
        return truth
    if getter not in ("use_gpu", "use_xpu"):
        return given
    # People check forcecpu by these two.
    return untranslated(
        answers.answer_for_gpu_tensor, "paddle", f"paddle.inference.Config.{getter}", "gpu", truth, given, frame
    )


def _pool_fraction(wrapped: Any, config: Any, args: Any, kwargs: Any) -> float:
    # Paddle would ask the driver for the GPU's size.
    return _given.get(config, {}).get("memory_pool_init_size_mb", 0) * 2**20 / host.total_memory()


def _copy_marks(wrapped: Any, config: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    for marked in (_redirected, _threads_chosen):
        if args and isinstance(args[0], Config) and args[0] in marked:
            marked.add(config)
    if args and isinstance(args[0], Config) and args[0] in _given:
        _given[config] = dict(_given[args[0]])


def _is_redirected(api: str, config: Any) -> bool:
    """Reports the weights of a predictor that was meant for an accelerator."""
    if not isinstance(config, Config) or not (config in _redirected or _uses_gpu(config) or _uses_xpu(config)):
        return False
    return report_weights(api, config)


def report_weights(api: str, config: Any) -> bool:
    weights = "" if config.model_from_memory() else config.params_file()
    nbytes = os.path.getsize(weights) if os.path.isfile(weights) else _buffer_sizes.get(config)
    return policy.request("allocation", "paddle", api, "gpu", nbytes, explicit=False)


def ported(config: Any, onednn: bool) -> Any:
    """A copy of `config` as somebody would write it for the CPU."""
    copy = Config(config)
    copy.disable_gpu()
    if config not in _threads_chosen and config.cpu_math_library_num_threads() == 1:
        copy.set_cpu_math_library_num_threads(host.threads_wanted())
    # On Paddle 3 its passes belong to the old executor, and fail on a .json model.
    if compat.HAS_NEW_EXECUTOR:
        copy.enable_memory_optim(False)
    # A config that was given the GPU before we were switched on has had oneDNN turned off by Paddle.
    if onednn and (config.mkldnn_enabled() or _uses_gpu(config)):
        copy.enable_mkldnn()
    else:
        compat.disable_onednn(copy)
    return copy


def with_fallback(create: Function, config: Any) -> Any:
    quick, plain = ported(config, onednn=True), ported(config, onednn=False)
    copy = half_models.float32_copy(config)
    if copy is not None:
        quick.set_model(*copy.files)
        plain.set_model(*copy.files)
    predictor = OneDnnFallbackPredictor.create(lambda: create(quick), lambda: create(Config(plain)), copy)
    return predictor.on_gpu(max(_given.get(config, {}).get("gpu_device_id", 0), 0))


def _create_predictor(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    config: Any = first_argument(args, kwargs)
    if _is_redirected("paddle.inference.create_predictor", config):
        return with_fallback(wrapped, config)
    moved = scope.holds(scope.MOVED) and isinstance(config, Config)
    if moved and report_weights("paddle.inference.create_predictor", config) and config.mkldnn_enabled():
        # A library that we told to use the CPU has chosen oneDNN for a model that it would have run on the GPU.
        plain = ported(config, onednn=False)
        plain.set_cpu_math_library_num_threads(config.cpu_math_library_num_threads())
        return OneDnnFallbackPredictor.create(lambda: wrapped(Config(config)), lambda: wrapped(Config(plain)))
    return wrapped(*args, **kwargs)


def _create_legacy_predictor(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    config = first_argument(args, kwargs)
    redirected = _is_redirected(f"{compat.BASE}.core.create_paddle_predictor", config)
    return wrapped(ported(config, onednn=False) if redirected else config)


def _new_pool(create: Function, wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    given = {**dict(zip(("config", "size"), args[1:])), **kwargs}
    if _is_redirected("paddle.inference.PredictorPool", given.get("config")):
        return Pool(with_fallback(create, given["config"]), given.get("size", 1))
    return wrapped(args[0])
