"""paddle.jit, whose programs run their operators out of our sight."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import paddle
from paddle.base import core
from paddle.jit.dy2static.program_translator import StaticFunction

from ....accounting import errors, policy
from ....isolation import PACKAGE_FOLDER
from ....patching.patches import Patches
from ..core import default_place, interception, placement
from ..precision import amp, half

Function = Callable[..., Any]


_eager: WeakSet[Any] = WeakSet()


def install(patches: Patches) -> None:
    patches.around(StaticFunction, "__call__", _calling)
    for module in ("paddle.jit.translated_layer", "paddle.jit.pir_translated_layer"):
        patches.on_import(module, lambda loaded: patches.around(loaded, "_run_dygraph", _running_loaded))
    if hasattr(core, "eval_frame_skip_file_prefix"):
        # The bytecode translator would otherwise try to compile our wrappers.
        core.eval_frame_skip_file_prefix((PACKAGE_FOLDER + os.sep,))


def _calling(original: Function) -> Function:
    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        if not policy.redirecting or not paddle.in_dynamic_mode():
            return original(function, *args, **kwargs)
        if not (placement.off_default or interception.is_filtering()):
            return _compiled(original, function, args, kwargs)
        layer = getattr(function, "class_instance", None) or getattr(function, "_class_instance", None)
        weights = layer.parameters() if isinstance(layer, paddle.nn.Layer) else []
        inputs = list(placement.tensors_in((args, kwargs, weights)))
        # Half precision and graph capture need each operator to pass through us.
        if amp.is_on() or core.is_cuda_graph_capturing() or any(map(half.holds_half, inputs)):
            return function._call_dygraph_function(*args, **kwargs)
        result = _compiled(original, function, args, kwargs)
        placement.pass_on(inputs, result)
        return result

    return call


def _compiled(original: Function, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function not in _eager:
        try:
            return original(function, *args, **kwargs)
        except (NotImplementedError, RuntimeError) as error:
            if not (default_place.gpu() and half.lacks_kernel(error)):
                raise
        # The function makes half tensors of its own.
        _eager.add(function)
    return function._call_dygraph_function(*args, **kwargs)


def _running_loaded(original: Function) -> Function:
    def run(layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            result = original(layer, inputs, *args, **kwargs)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            is_half = any(map(half.holds_half, placement.tensors_in((inputs, layer.parameters()))))
            if not (policy.redirecting and is_half and ("float16" in str(error) or half.lacks_kernel(error))):
                raise
            hint = "Export it in float32, or run it through paddle.inference."
            raise errors.unsupported("A model that paddle.jit.load read in half precision", hint) from error
        if placement.off_default:
            placement.pass_on((inputs, layer.parameters()), result)
        return result

    return run
