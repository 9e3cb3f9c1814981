"""paddle.jit, whose programs run their operators out of our sight."""

from __future__ import annotations

import os
from typing import Any

import paddle

from ....accounting import errors
from ....isolation import PACKAGE_FOLDER
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..compat import core
from ..core import default_place, placement, random_streams
from ..core.state import state
from ..precision import half


def install(patches: Patches) -> None:
    patches.redirect(compat.module("jit.dy2static.program_translator").StaticFunction, "__call__", _call)
    for module in (compat.home("jit.translated_layer"), "paddle.jit.pir_translated_layer"):
        patches.on_import(module, lambda loaded: patches.redirect(loaded, "_run_dygraph", _run_loaded))
    if compat.CAN_SKIP_TRANSLATION:
        # The bytecode translator would otherwise try to compile our wrappers.
        core.eval_frame_skip_file_prefix((PACKAGE_FOLDER + os.sep,))


def _call(wrapped: Any, function: Any, args: Any, kwargs: Any) -> Any:
    if not paddle.in_dynamic_mode():
        return wrapped(*args, **kwargs)
    if not (placement.off_default or state.filters or placement.current != placement.default):
        return _compiled(wrapped, function, args, kwargs)
    layer = getattr(function, "class_instance", None) or getattr(function, "_class_instance", None)
    weights = layer.parameters() if isinstance(layer, paddle.nn.Layer) else []
    inputs = list(placement.tensors_in((args, kwargs, weights)))
    # Half precision and graph capture need each operator to pass through us.
    if state.is_autocast_on() or state.recording or any(map(half.holds_half, inputs)):
        return function._call_dygraph_function(*args, **kwargs)
    with random_streams.loaded(placement.of_operator(inputs)):
        result = _compiled(wrapped, function, args, kwargs)
    placement.pass_on(inputs, result)
    return result


def _compiled(wrapped: Function, function: Any, args: Any, kwargs: Any) -> Any:
    if function not in state.left_eager:
        try:
            return wrapped(*args, **kwargs)
        except (NotImplementedError, RuntimeError) as error:
            if not (default_place.gpu() and half.lacks_kernel(error)):
                raise
        # The function makes half tensors of its own.
        state.left_eager.add(function)
    return function._call_dygraph_function(*args, **kwargs)


def _run_loaded(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    layer, inputs = args[:2]
    try:
        with random_streams.loaded(placement.of_operator((inputs,))):
            result = wrapped(*args, **kwargs)
    except (NotImplementedError, RuntimeError, ValueError) as error:
        is_half = any(map(half.holds_half, placement.tensors_in((inputs, layer.parameters()))))
        if not (is_half and ("float16" in str(error) or half.lacks_kernel(error))):
            raise
        hint = "Export it in float32, or run it through paddle.inference."
        raise errors.unsupported("A model that paddle.jit.load read in half precision", hint) from error
    if placement.off_default:
        placement.pass_on((inputs, layer.parameters()), result)
    return result
