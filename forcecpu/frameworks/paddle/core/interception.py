"""One wrapper round every operator, put in place only once a program needs it.

It gives results their placement, and lets half precision, autocast and graph capture see each call.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import unwrap
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

from ....accounting import policy
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..compat import legacy_ops, ops
from . import placement, places
from .placement import Tensor, off_default
from .state import before_operators, state, wrap_all_operators

# Operators that take a place, which decides their result's placement.
FACTORIES = frozenset(
    "arange assign_value empty empty_like eye full full_like gaussian linspace logspace randint randperm range_v2"
    " tril_indices triu_indices truncated_gaussian_random uniform".split()
).union(compat.RENAMED_DRAWS)
# These take a place too, and fill in an empty tensor.
FILLERS = ("assign_value_", "full_")
_METHODS = """_getitem_dygraph _getitem_index_not_tensor _setitem_dygraph _slice _tensor_use_gpudnn clone cols
    contiguous copy_ crows indices to_sparse_csr values""".split()
_SAME_MEMORY = ("_grad_ivar", "_grad_value", "_new_shared_tensor", "detach")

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
    if off_default or placement.current != placement.default:
        wrap_all_operators.fire()


def _intercept(patches: Patches) -> None:
    before_operators.fire()
    around = partial(patches.around, stacks=True)
    for module in (ops, legacy_ops):
        for name, value in vars(module).copy().items():
            if callable(value) and isinstance(unwrap(value), BuiltinFunctionType):
                around(module, name, _interceptor(name, is_legacy=module is legacy_ops))
    for name, value in vars(Tensor).copy().items():
        is_arithmetic = name.startswith("__") and isinstance(value, MethodDescriptorType)
        if is_arithmetic or name in _METHODS or name in compat.HOLD_THEIR_OPERATOR:
            around(Tensor, name, _interceptor(name))
    # A static value's arithmetic holds on to the operators that it found at import.
    for name in ("__add__", "__sub__", "__mul__", "__truediv__", "__matmul__"):
        around(compat.Value, name, _interceptor(name), optional=True)
    around(compat.eager, "_run_custom_op", _interceptor("custom operator"), optional=True)
    around(compat.base.dygraph.tracer.Tracer, "trace_op", _tracing, optional=True)
    for name in _SAME_MEMORY:
        around(Tensor, name, _keeping_placement, optional=True)
    for name in sorted({"data", "grad"} & vars(Tensor).keys()):
        original = vars(Tensor)[name]
        setter = _moving_along(original.__set__) if name == "data" else original.__set__
        patches.set(Tensor, name, property(_keeping_placement(original.__get__), setter, doc=original.__doc__))
    patches.set(Tensor, "place", _place_property(vars(Tensor)["place"]))


def _interceptor(name: str, is_legacy: bool = False) -> Callable[[Function], Function]:
    passes_placement = is_legacy or (name not in FACTORIES and name not in FILLERS)
    # These may be handed empty tensors, in which to put their results.
    fills = is_legacy or (name.endswith("_") and not name.endswith("__"))

    def make(original: Function) -> Function:
        def filtered(filters: tuple[Function, ...], /, *args: Any, **kwargs: Any) -> Any:
            return filters[0](name, partial(filtered, filters[1:]) if filters[1:] else original, args, kwargs)

        def operator(*args: Any, **kwargs: Any) -> Any:
            tracks = passes_placement and (off_default or placement.current != placement.default or placement.observer)
            if tracks and fills:
                _place_outputs((args, kwargs))
            if (filters := state.filters) and policy.on_cpu():
                result = filters[0](name, partial(filtered, filters[1:]) if filters[1:] else original, args, kwargs)
            else:
                result = original(*args, **kwargs)
            if tracks:
                placement.pass_on((*args, *kwargs.values()) if kwargs else args, result)
            return result

        return operator

    return make


def _place_outputs(arguments: Any) -> None:
    tensors = list(placement.tensors_in(arguments))
    empty = [tensor for tensor in tensors if not compat.is_initialized(tensor) and id(tensor) not in off_default]
    if empty:
        where = placement.of_operator(filter(compat.is_initialized, tensors))
        for tensor in empty:
            placement.put(tensor, where)


def _keeping_placement(original: Function) -> Function:
    def derive(source: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(source, *args, **kwargs)
        if isinstance(result, Tensor) and (id(source) in off_default or placement.observer):
            placement.put(result, placement.of(source))
        return result

    return derive


def _moving_along(original: Function) -> Function:
    def set_data(tensor: Any, value: Any) -> None:
        original(tensor, value)
        placement.put(tensor, placement.of(value))

    return set_data


def _tracing(original: Function) -> Function:
    # The old way to an operator, which fills in outputs that the caller has made.
    def trace_op(tracer: Any, type: str, inputs: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(tracer, type, inputs, outputs, *args, **kwargs)
        if off_default or placement.current != placement.default:
            placement.pass_on((inputs,), outputs)
        return result

    return trace_op


def _place_property(original: Any) -> property:
    def place(tensor: Any) -> Any:
        mark = off_default.get(id(tensor))
        return original.__get__(tensor) if mark is None else places.OffDefaultPlace(mark.placement)

    return property(place, doc=original.__doc__)
