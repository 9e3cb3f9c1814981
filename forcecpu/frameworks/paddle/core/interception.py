"""One wrapper round every operator, put in place only once a program needs it.

It passes placements on, computes half precision in float32, and lets autocast and graph capture see each call.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import unwrap
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

import paddle
from paddle import _C_ops, _legacy_C_ops

from ....accounting import policy
from ....patching.patches import Patches
from ..precision import half
from . import first_request, placement, places
from .placement import Tensor, off_default

Operator = Callable[..., Any]
Filter = Callable[[str, Operator, tuple[Any, ...], dict[str, Any]], Any]

# Operators that take a place, which decides their result's placement.
FACTORIES = frozenset(
    "arange assign_value empty empty_like eye full full_like gaussian linspace logspace randint randperm range_v2"
    " tril_indices triu_indices truncated_gaussian_random uniform".split()
)
_METHODS = """_getitem_dygraph _setitem_dygraph _slice _tensor_use_gpudnn clone contiguous copy_ detach indices
    to_sparse_csr values""".split()

# A call meets the filters in this order.
AUTOCAST, CAPTURE, EMPTY, HALF = range(4)

_patches: Patches | None = None
_by_stage: dict[int, Filter] = {}
_filters: tuple[Filter, ...] = ()


def engage() -> None:
    global _patches
    patches, _patches = _patches, None
    if patches is not None:
        # These wrappers have to go round the deferred ones too.
        first_request.install_deferred()
        # A group of its own, because one group never wraps a name twice.
        outer = Patches(patches.name)
        patches.on_undo(outer.undo)
        patches.step("the operators", _intercept, outer)
        outer.rebind()


def set_filter(stage: int, run: Filter | None) -> None:
    """Sends every operator through `run(name, operator, args, kwargs)`, or stops doing so."""
    global _filters
    if run is None:
        _by_stage.pop(stage, None)
    else:
        _by_stage[stage] = run
        engage()
    _filters = tuple(run for _, run in sorted(_by_stage.items()))


def is_filtering() -> bool:
    return bool(_filters)


def expect_half() -> None:
    if HALF not in _by_stage and policy.redirecting:
        set_filter(HALF, half.run)


def install(patches: Patches) -> None:
    global _patches
    if not policy.redirecting:
        return
    _patches = patches
    placement.before_listing = engage
    patches.on_undo(_forget)
    if off_default or _filters:
        engage()


def _forget() -> None:
    global _patches
    _patches = None


def _intercept(patches: Patches) -> None:
    for module in (_C_ops, _legacy_C_ops):
        for name, value in vars(module).copy().items():
            if callable(value) and isinstance(unwrap(value), BuiltinFunctionType):
                patches.around(module, name, _interceptor(name))
    for name, value in vars(Tensor).copy().items():
        is_arithmetic = name.startswith("__") and isinstance(value, MethodDescriptorType)
        if is_arithmetic or name in _METHODS:
            patches.around(Tensor, name, _interceptor(name))
    # A static value's arithmetic holds on to the operators that it found at import.
    for name in ("__add__", "__sub__", "__mul__", "__truediv__", "__matmul__"):
        patches.around(paddle.pir.Value, name, _interceptor(name), optional=True)
    patches.around(paddle.base.core.eager, "_run_custom_op", _interceptor("custom operator"), optional=True)
    patches.around(paddle.base.dygraph.tracer.Tracer, "trace_op", _tracing, optional=True)
    for owner in (Tensor, paddle.base.framework.EagerParamBase):
        patches.around(owner, "__deepcopy__", _keeping_placement)
    for owner, name in ((Tensor, "_grad_ivar"), (paddle.base.core.eager, "run_partial_grad")):
        patches.around(owner, name, _keeping_placement, optional=True)
    for name in ("data", "grad"):
        original = vars(Tensor)[name]
        patches.set(
            Tensor, name, property(_keeping_placement(original.__get__), original.__set__, doc=original.__doc__)
        )
    patches.set(Tensor, "place", _place_property(vars(Tensor)["place"]))


def _interceptor(name: str) -> Callable[[Operator], Operator]:
    passes_placement = name not in FACTORIES

    def make(original: Operator) -> Operator:
        def filtered(filters: tuple[Filter, ...], /, *args: Any, **kwargs: Any) -> Any:
            # Factories see to half precision themselves, where they know the size to report.
            if filters[0] is half.run and not passes_placement:
                return original(*args, **kwargs)
            return filters[0](name, partial(filtered, filters[1:]) if filters[1:] else original, args, kwargs)

        def operator(*args: Any, **kwargs: Any) -> Any:
            if _filters and policy.redirecting:
                result = filtered(_filters, *args, **kwargs)
            else:
                result = original(*args, **kwargs)
            if off_default and passes_placement:
                placement.pass_on((*args, *kwargs.values()) if kwargs else args, result)
            return result

        return operator

    return make


def _keeping_placement(original: Operator) -> Operator:
    def derive(source: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(source, *args, **kwargs)
        if off_default:
            placement.pass_on((source,), result)
        return result

    return derive


def _tracing(original: Operator) -> Operator:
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
