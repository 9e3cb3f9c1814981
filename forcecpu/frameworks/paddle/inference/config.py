"""inference.Config. Its accelerator calls are swallowed, because undoing them later is unreliable."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from paddle import inference
from paddle.base import core

from ....accounting import policy
from ....patching.patches import Patches
from ....queries import answers
from ....rules import scope
from ...common import cores
from . import half_models
from .predictors import OneDnnFallbackPredictor, Pool

Function = Callable[..., Any]
Config = inference.Config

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
    "enable_cinn enable_low_precision_io enable_tensorrt_dla"
    " enable_tensorrt_explicit_quantization enable_tensorrt_inspector enable_tensorrt_memory_optim"
    " enable_tensorrt_varseqlen enable_tuned_tensorrt_dynamic_shape exp_enable_use_cutlass load_ipu_config"
    " set_exec_stream set_ipu_config set_ipu_custom_info set_trt_dynamic_shape_info set_xpu_config set_xpu_device_id"
).split()

_redirected: WeakSet[Any] = WeakSet()
_threads_chosen: WeakSet[Any] = WeakSet()
_buffer_sizes: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def install(patches: Patches) -> None:
    for method, kind in _SWITCHES.items():
        patches.around(Config, method, _switching(method, kind), optional=True)
    for method in _SETTINGS:
        patches.around(Config, method, _ignoring(method), optional=True)
    patches.around(Config, "__init__", _copying)
    patches.around(Config, "disable_gpu", _noting(_redirected.discard))
    patches.around(Config, "set_cpu_math_library_num_threads", _noting(_threads_chosen.add))
    patches.around(Config, "set_model_buffer", _measuring, optional=True)
    patches.around(Config, "use_gpu", _reading_back)
    patches.around(inference, "create_predictor", _creating)
    patches.around(core, "create_paddle_predictor", _creating_legacy, optional=True)
    _pool_constructor(patches)


def _switching(method: str, kind: str) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def switch(config: Any, *args: Any, **kwargs: Any) -> None:
            device, nbytes = kind, None
            if kind in ("gpu", "custom"):
                first = args[0] if args else kwargs.get("memory_pool_init_size_mb", kwargs.get("device_type"))
                index = args[1] if len(args) > 1 else kwargs.get("device_id", 0)
                # Libraries read the number from the variable that hides the GPU.
                index = 0 if index == -1 else index
                device = f"{first if kind == 'custom' else kind}:{index}"
                nbytes = first * 2**20 if isinstance(first, int) else None
            api = f"paddle.inference.Config.{method}"
            if not policy.request("allocation" if nbytes else "device", "paddle", api, device, nbytes):
                return original(config, *args, **kwargs)
            # TensorRT is ignored unless the GPU was enabled as well.
            return None if kind == "tensorrt" else _redirected.add(config)

        return switch

    return make


def _ignoring(method: str) -> Callable[[Function], Function]:
    # These two also mean something on a CPU.
    always = method not in ("enable_cinn", "enable_low_precision_io")

    def make(original: Function) -> Function:
        def setting(config: Any, *args: Any, **kwargs: Any) -> None:
            if not (policy.redirecting and (always or config in _redirected)):
                original(config, *args, **kwargs)

        return setting

    return make


def _noting(note: Callable[[Any], None]) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def setting(config: Any, *args: Any, **kwargs: Any) -> None:
            original(config, *args, **kwargs)
            note(config)

        return setting

    return make


def _measuring(original: Function) -> Function:
    def set_model_buffer(config: Any, program: Any, program_size: int, weights: Any, weights_size: int) -> None:
        original(config, program, program_size, weights, weights_size)
        _buffer_sizes[config] = weights_size

    return set_model_buffer


def _reading_back(original: Function) -> Function:
    def use_gpu(config: Any) -> bool:
        api = "paddle.inference.Config.use_gpu"
        return original(config) or (
            config in _redirected and answers.pretend_if_required("paddle", api, "gpu", False, True)
        )

    return use_gpu


def _copying(original: Function) -> Function:
    def construct(config: Any, *args: Any, **kwargs: Any) -> None:
        original(config, *args, **kwargs)
        for marked in (_redirected, _threads_chosen):
            if args and isinstance(args[0], Config) and args[0] in marked:
                marked.add(config)

    return construct


def _is_redirected(api: str, config: Any) -> bool:
    """Reports the weights of a predictor that was meant for an accelerator."""
    if not isinstance(config, Config) or not (config in _redirected or config.use_gpu() or config.use_xpu()):
        return False
    return _report_weights(api, config)


def _report_weights(api: str, config: Any) -> bool:
    weights = "" if config.model_from_memory() else config.params_file()
    nbytes = os.path.getsize(weights) if os.path.isfile(weights) else _buffer_sizes.get(config)
    return policy.request("allocation", "paddle", api, "gpu", nbytes, explicit=False)


def ported(config: Any, onednn: bool) -> Any:
    """A copy of `config` as somebody would write it for the CPU."""
    copy = Config(config)
    copy.disable_gpu()
    if config not in _threads_chosen and config.cpu_math_library_num_threads() == 1:
        copy.set_cpu_math_library_num_threads(cores.threads_wanted())
    # On Paddle 3 its passes belong to the old executor, and fail on a .json model.
    if hasattr(config, "new_ir_enabled"):
        copy.enable_memory_optim(False)
    # A config that was given the GPU before we were switched on has had oneDNN turned off by Paddle.
    if onednn and (config.mkldnn_enabled() or config.use_gpu()):
        copy.enable_mkldnn()
    else:
        copy.disable_mkldnn()
    return copy


def _with_fallback(create: Function, config: Any) -> Any:
    quick, plain = ported(config, onednn=True), ported(config, onednn=False)
    copy = half_models.float32_copy(config)
    if copy is not None:
        quick.set_model(*copy.files)
        plain.set_model(*copy.files)
    return OneDnnFallbackPredictor.create(lambda: create(quick), lambda: create(Config(plain)), copy)


def _creating(original: Function) -> Function:
    def create_predictor(*args: Any, **kwargs: Any) -> Any:
        config: Any = next(iter((*args, *kwargs.values())), None)
        if _is_redirected("paddle.inference.create_predictor", config):
            return _with_fallback(original, config)
        moved = scope.moved_to_cpu() and isinstance(config, Config)
        if moved and _report_weights("paddle.inference.create_predictor", config) and config.mkldnn_enabled():
            # A library that we told to use the CPU has chosen oneDNN for a model that it would have run on the GPU.
            plain = ported(config, onednn=False)
            plain.set_cpu_math_library_num_threads(config.cpu_math_library_num_threads())
            return OneDnnFallbackPredictor.create(lambda: original(Config(config)), lambda: original(Config(plain)))
        return original(*args, **kwargs)

    return create_predictor


def _creating_legacy(original: Function) -> Function:
    def create_paddle_predictor(config: Any) -> Any:
        redirected = _is_redirected("paddle.base.core.create_paddle_predictor", config)
        return original(ported(config, onednn=False) if redirected else config)

    return create_paddle_predictor


def _pool_constructor(patches: Patches) -> None:
    original = inference.PredictorPool.__new__
    create = inference.create_predictor.__wrapped__

    def construct(cls: type, config: Any = None, size: int = 1) -> Any:
        if _is_redirected("paddle.inference.PredictorPool", config):
            return Pool(_with_fallback(create, config), size)
        return original(cls)

    patches.set(inference.PredictorPool, "__new__", staticmethod(construct))
