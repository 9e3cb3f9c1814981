"""A predictor runs on the CPU if a sub-model makes it, or in fallback mode once the GPU has proved too small."""

from __future__ import annotations

from functools import partial
from typing import Any

import wrapt
from paddle import inference

from ....accounting import errors, policy
from ....patching.patches import Patches
from ....submodels import border, fallback
from ...common.stubs import Function, first_argument
from ..inference import config as configs
from ..inference.predictors import OneDnnFallbackPredictor

_NAME = "paddle.inference.create_predictor"


class _CpuPredictor(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Its border serves the form of `run` that takes and gives tensors."""

    def clone(self, stream: Any = None) -> _CpuPredictor:
        return _CpuPredictor(self.__wrapped__.clone())

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return border.cross(_NAME, None, self.__wrapped__.run, args, kwargs)


class _GpuPredictor(OneDnnFallbackPredictor):
    """Its second predictor is the CPU's."""

    def clone(self, stream: Any = None) -> OneDnnFallbackPredictor:
        twin = self.__wrapped__.clone(*([] if stream is None else [stream]))
        return _GpuPredictor(twin, self._self_without_onednn, None)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.__wrapped__.run(*args, **kwargs)
        except Exception as error:
            if self._self_without_onednn is None or not errors.says_gpu_is_full(error):
                raise
        fallback.announce(_NAME, "paddle", "running")
        return self._run_without_onednn(self._self_without_onednn(), args, kwargs)


def install(patches: Patches, falls_back: bool) -> None:
    patches.wrap(inference, "create_predictor", partial(_create, falls_back), stacks=True)
    patches.wrap(inference.PredictorPool, "__init__", _create_pool, stacks=True)


def _create(falls_back: bool, wrapped: Function, _: None, args: Any, kwargs: Any) -> Any:
    config = first_argument(args, kwargs)
    if not isinstance(config, inference.Config) or not (config.use_gpu() or config.use_xpu()):
        return wrapped(*args, **kwargs)
    if border.current() is not None:
        return _on_cpu(wrapped, config)
    if not falls_back:
        return wrapped(config)
    # Paddle spoils a config by using it.
    spare = inference.Config(config)
    try:
        return _GpuPredictor(wrapped(config), lambda: _on_cpu(wrapped, spare), None)
    except Exception as error:
        if not errors.says_gpu_is_full(error):
            raise
    fallback.announce(_NAME, "paddle", "being built")
    return _on_cpu(wrapped, spare)


def _on_cpu(create: Function, config: Any) -> Any:
    configs.report_weights(_NAME, config)
    with policy.already_counted():
        return _CpuPredictor(configs.with_fallback(create, config).on_gpu(None))


def _create_pool(wrapped: Function, _: Any, args: Any, kwargs: Any) -> None:
    if border.current() is not None and args and isinstance(args[0], inference.Config) and args[0].use_gpu():
        args = (configs.ported(args[0], onednn=False), *args[1:])
    wrapped(*args, **kwargs)
