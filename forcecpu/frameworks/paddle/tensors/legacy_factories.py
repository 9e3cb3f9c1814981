"""The legacy operators that make tensors. They take no place, and their results land on the default one."""

from __future__ import annotations

from functools import partial
from typing import Any

from ....accounting import policy
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..core import placement, random_streams
from ..core.state import state
from ..precision import half
from . import factories

_RANDOM = frozenset("gaussian_random randint randperm truncated_gaussian_random uniform_random".split())
_FACTORIES = _RANDOM | set("assign_value empty eye fill_any_like fill_constant fill_zeros_like linspace range".split())


def install(patches: Patches) -> None:
    for name in sorted(_FACTORIES):
        patches.around(compat.legacy_ops, name, partial(_watching, name), optional=True)
    patches.around(compat.base.dygraph.tracer.Tracer, "trace_op", _tracing)


def _watching(name: str, original: Function) -> Function:
    return lambda *args: _create(name, original, args, {})


def _tracing(original: Function) -> Function:
    def trace_op(tracer: Any, type: str, inputs: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if type not in _FACTORIES:
            return original(tracer, type, inputs, outputs, *args, **kwargs)
        return _create(type, original, (tracer, type, inputs, outputs, *args), kwargs, outputs)

    return trace_op


def _create(name: str, operator: Function, args: Any, kwargs: Any, outputs: Any = None) -> Any:
    place = compat.default_place()
    if name in _RANDOM and policy.on_cpu():
        operator = partial(random_streams.draw, placement.current, operator)
    # Paddle fills a tensor that it has already through these too, as with a learning rate.
    filled = [id(each) for each in placement.tensors_in((args[:1], outputs)) if compat.is_initialized(each)]
    with policy.already_counted():
        result = operator(*args, **kwargs)
    for tensor in placement.tensors_in((result if outputs is None else outputs,)):
        if place is state.plain_place:
            half.notice(tensor)
        elif id(tensor) not in filled:
            factories.note_new_tensor(f"paddle.{name}", tensor, place)
    return result
