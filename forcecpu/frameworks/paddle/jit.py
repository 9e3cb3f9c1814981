"""paddle.jit, whose programs run their operators out of our sight."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import paddle
from paddle.base import core
from paddle.jit.dy2static.program_translator import StaticFunction

from ...accounting import policy
from ...patching.patches import Patches
from . import amp, half, operators, sides

Function = Callable[..., Any]

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))) + os.sep


def install(patches: Patches) -> None:
    patches.around(StaticFunction, "__call__", _calling)
    for module in ("paddle.jit.translated_layer", "paddle.jit.pir_translated_layer"):
        patches.on_import(module, lambda loaded: patches.around(loaded, "_run_dygraph", _running_loaded))
    if hasattr(core, "eval_frame_skip_file_prefix"):
        # The bytecode translator would otherwise try to compile our wrappers.
        core.eval_frame_skip_file_prefix((_PACKAGE_FOLDER,))


def _calling(original: Function) -> Function:
    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        if not policy.redirecting or not (sides.unusual or operators.is_filtering()) or not paddle.in_dynamic_mode():
            return original(function, *args, **kwargs)
        layer = getattr(function, "class_instance", None) or getattr(function, "_class_instance", None)
        weights = layer.parameters() if isinstance(layer, paddle.nn.Layer) else []
        inputs = list(sides.tensors_in((args, kwargs, weights)))
        # Half precision and graph capture need each operator to pass through us.
        if amp.is_on() or core.is_cuda_graph_capturing() or any(map(half.holds_half, inputs)):
            return function._call_dygraph_function(*args, **kwargs)
        result = original(function, *args, **kwargs)
        sides.pass_on(inputs, result)
        return result

    return call


def _running_loaded(original: Function) -> Function:
    def run(layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(layer, inputs, *args, **kwargs)
        if sides.unusual:
            sides.pass_on((inputs, layer.parameters()), result)
        return result

    return run
