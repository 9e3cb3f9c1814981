"""One wrapper round every operator, put in place only once a program needs it.

It gives results their placement, and lets half precision, autocast and graph capture see each call.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import unwrap
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

import paddle

from ....accounting import policy
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..compat import core, framework, legacy_ops, ops
from . import placement, places
from .placement import Tensor, off_default
from .state import before_operators, state, wrap_all_operators

# Operators that take a place, which decides their result's placement.
FACTORIES = frozenset(
    "arange assign_value empty empty_like eye full full_like gaussian linspace logspace randint randperm range_v2"
    " tril_indices triu_indices truncated_gaussian_random uniform".split()
)
_METHODS = """_getitem_dygraph _setitem_dygraph _slice _tensor_use_gpudnn clone contiguous copy_ detach indices
    to_sparse_csr values""".split()

# A call meets the filters in this order.
AUTOCAST, CAPTURE, EMPTY, HALF = range(4)


def set_filter(stage: int, run: Function | None) -> None:
    """Sends every operator through `run(name, operator, args, kwargs)`, or stops doing so."""
    wrap_all_operators.fire()
    state.filter_by_stage[stage] = run
    # Another thread may set a filter between our reading and our writing.
    while state.filters != (wanted := tuple(filter(None, state.filter_by_stage.copy()))):
        state.filters = wanted


def install(patches: Patches) -> None:
    wrap_all_operators.add(patches, _intercept)
    if off_default:
        wrap_all_operators.fire()


def _intercept(patches: Patches) -> None:
    before_operators.fire()
    around = partial(patches.around, stacks=True)
    for module in (ops, legacy_ops):
        for name, value in vars(module).copy().items():
            if callable(value) and isinstance(unwrap(value), BuiltinFunctionType):
                around(module, name, _interceptor(name))
    for name, value in vars(Tensor).copy().items():
        is_arithmetic = name.startswith("__") and isinstance(value, MethodDescriptorType)
        if is_arithmetic or name in _METHODS:
            around(Tensor, name, _interceptor(name))
    # A static value's arithmetic holds on to the operators that it found at import.
    for name in ("__add__", "__sub__", "__mul__", "__truediv__", "__matmul__"):
        around(paddle.pir.Value, name, _interceptor(name), optional=True)
    around(core.eager, "_run_custom_op", _interceptor("custom operator"), optional=True)
    around(compat.base.dygraph.tracer.Tracer, "trace_op", _tracing, optional=True)
    for owner in (Tensor, framework.EagerParamBase):
        around(owner, "__deepcopy__", _keeping_placement)
    for owner, name in ((Tensor, "_grad_ivar"), (core.eager, "run_partial_grad")):
        around(owner, name, _keeping_placement, optional=True)
    for name in ("data", "grad"):
        original = vars(Tensor)[name]
        getter = _keeping_placement(original.__get__)
        patches.set(Tensor, name, property(getter, original.__set__, doc=original.__doc__))
    patches.set(Tensor, "place", _place_property(vars(Tensor)["place"]))


def _interceptor(name: str) -> Callable[[Function], Function]:
    passes_placement = name not in FACTORIES

    def make(original: Function) -> Function:
        def filtered(filters: tuple[Function, ...], /, *args: Any, **kwargs: Any) -> Any:
            return filters[0](name, partial(filtered, filters[1:]) if filters[1:] else original, args, kwargs)

        def operator(*args: Any, **kwargs: Any) -> Any:
            if (filters := state.filters) and policy.on_cpu():
                result = filtered(filters, *args, **kwargs)
            else:
                result = original(*args, **kwargs)
            if off_default and passes_placement:
                placement.pass_on((*args, *kwargs.values()) if kwargs else args, result)
            return result

        return operator

    return make


def _keeping_placement(original: Function) -> Function:
    def derive(source: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(source, *args, **kwargs)
        if off_default:
            placement.pass_on((source,), result)
        return result

    return derive


def _tracing(original: Function) -> Function:
    # The old way to an operator, which fills in outputs that the caller has made.
    def trace_op(tracer: Any, type: str, inputs: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(tracer, type, inputs, outputs, *args, **kwargs)
        if off_default:
            placement.pass_on((inputs,), outputs)
        return result

    return trace_op


def _place_property(original: Any) -> property:
    def place(tensor: Any) -> Any:
        return places.OffDefaultPlace() if id(tensor) in off_default else original.__get__(tensor)

    return property(place, doc=original.__doc__)
