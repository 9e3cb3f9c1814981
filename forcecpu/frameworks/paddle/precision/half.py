"""Half precision, for which Paddle has few CPU kernels: tensors keep their dtype and operators run in float32."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import paddle

from ....accounting import errors, policy
from ....patching.patches import Patches
from ...common.stubs import Function
from ...common.trees import convert
from .. import compat
from ..compat import ops
from ..core import interception, placement
from ..core.placement import Tensor
from ..core.state import first_request, state
from . import rounding

_DTYPE_CLASSES = compat.DTYPE_CLASSES
# Paddle has two enumerations of dtypes, whose members differ in name and number.
_HALF_NAMES = frozenset(("FP16", "BF16", "FLOAT16", "BFLOAT16"))
_PLAIN = frozenset((int, float, bool, str, type(None)))
HALVES = (paddle.float16, paddle.bfloat16)
TOO_OLD = "Half precision needs Paddle 2.4 or later: upgrade, or stay in float32."

# Operators that do no arithmetic. Many share memory with their input, which a conversion would put an end to.
VIEWS = frozenset(
    """_getitem_dygraph _getitem_index_not_tensor _setitem_dygraph _slice _tensor_use_gpudnn as_strided assign assign_
    assign_out_ cast cast_ clone contiguous copy_ detach diagonal empty empty_like flatten flatten_
    flatten_contiguous_range full full_ full_like indices memcpy numel reshape reshape_ run_program shape shape64
    share_data share_data_ slice squeeze squeeze_ strided_slice tensor_unfold transpose transpose_ unbind unsqueeze
    unsqueeze_ values view_dtype view_shape view_slice""".split()
)
# Operators that only move values: widening a whole table to fetch a few rows would be waste.
_MOVERS = frozenset("concat embedding expand gather gather_nd index_select split split_with_num stack tile".split())
if not compat.HAS_STRIDES:
    # These copy too, and the CPU has no half kernels for their gradients.
    _MOVERS |= {"_getitem_index_not_tensor", "diagonal", "slice", "strided_slice", "transpose", "unbind"}
# Operators that take float32 parameters beside a half input, and whose statistics stay in float32.
NORMS = frozenset("batch_norm batch_norm_ fused_rms_norm_ext group_norm instance_norm layer_norm rms_norm".split())
_OPTIMISERS = frozenset(
    """adadelta_ adagrad_ adam_ adamax_ adamw_ asgd_ lamb_ lars_momentum_ merged_adam_ merged_momentum_ momentum_
    nadam_ radam_ rmsprop_ rprop_ sgd_""".split()
)
_UPDATERS = _OPTIMISERS | {"check_finite_and_unscale", "check_finite_and_unscale_"}
_WRITERS = _UPDATERS | {"_setitem_dygraph"}

_cast = compat.unpatched.cast


def install(patches: Patches) -> None:
    if placement.holds_half:
        expect()


def expect() -> None:
    """The program has tensors in half precision, so every operator has to look at its arguments."""
    if _filter not in state.filters and policy.on_cpu():
        placement.holds_half = True
        interception.set_filter(interception.HALF, _filter)


def notice(tensor: Any) -> None:
    if holds_half(tensor):
        expect()


def _filter(name: str, operator: Function, args: Any, kwargs: Any) -> Any:
    # Factories see to half precision themselves, where they know the size to report.
    if name in interception.FACTORIES or not (_may_be_half(args) or (kwargs and _may_be_half(kwargs.values()))):
        return operator(*args, **kwargs)
    return run(name, operator, args, kwargs)


def _may_be_half(values: Iterable[Any]) -> bool:
    for value in values:
        kind = type(value)
        if kind in _PLAIN:
            continue
        if isinstance(value, Tensor):
            if not compat.is_initialized(value) or compat.element_size(value) == 2:
                return True
        elif _may_be_half(value) if kind in (list, tuple) else kind in (dict, compat.Value) or is_half(value):
            return True
    return False


def cast(x: Any, dtype: Any) -> Any:
    result = _cast(x, dtype)
    if id(x) in placement.off_default:
        placement.put(result, placement.of(x))
    return rounding.to_nearest(x, result) if first_request.fired else result


def is_half(dtype: Any) -> bool:
    return isinstance(dtype, _DTYPE_CLASSES) and dtype.name in _HALF_NAMES


def lacks_kernel(error: Exception) -> bool:
    return compat.NO_KERNEL.search(str(error)) is not None


def holds_half(tensor: Any) -> bool:
    # Paddle 2.6 crashes if asked for the element size of an output that is still to be filled in.
    return (not compat.is_initialized(tensor) or compat.element_size(tensor) == 2) and tensor.dtype in HALVES


def writes_in_place(name: str) -> bool:
    return name in _WRITERS or (name.endswith("_") and not name.endswith("__"))


def run(name: str, operator: Function, args: Any, kwargs: Any) -> Any:
    if compat.ONLY_LEGACY_OPS:
        return _unless_arithmetic(name, operator, args, kwargs)
    if name in _UPDATERS and compat.is_grad_enabled():
        with paddle.no_grad():
            return run(name, operator, args, kwargs)
    given = (*args, *kwargs.values())
    tensors = list(placement.tensors_in(given))
    halves = [tensor for tensor in tensors if holds_half(tensor)]
    if not paddle.in_dynamic_mode():
        return _in_graph(name, operator, args, kwargs)
    if not (halves or any(map(is_half, given))):
        return operator(*args, **kwargs)
    if not _needs_gradient(halves) if name in _MOVERS else name in VIEWS:
        try:
            return operator(*args, **kwargs)
        except (RuntimeError, NotImplementedError, ValueError) as error:
            if "kernel" not in str(error):
                raise
    return _in_float32(name, operator, args, kwargs, tensors, halves)


def _unless_arithmetic(name: str, operator: Function, args: Any, kwargs: Any) -> Any:
    """Legacy operators are not widened, and the few half kernels that the CPU has for them add up in half."""
    if placement.current < 0 or not any(map(holds_half, placement.tensors_in(args))):
        return operator(*args, **kwargs)
    # A program that has the GPU only by default keeps what Paddle can do on a CPU.
    if state.last_asked is None or name.replace("2", "") in VIEWS | _MOVERS:
        try:
            return operator(*args, **kwargs)
        except RuntimeError as error:
            if not lacks_kernel(error):
                raise
    raise errors.unsupported(f"Paddle's operator {name} in half precision", TOO_OLD)


def _in_graph(name: str, operator: Function, args: Any, kwargs: Any) -> Any:
    """Paddle 3 refuses to add an operator to a static graph if it has no kernel for the dtype."""
    dtypes = []

    def widen(value: Any) -> Any:
        if not (isinstance(value, compat.Value) and is_half(value.dtype)):
            return value
        dtypes.append(value.dtype)
        return cast(value, paddle.float32)

    def narrow(value: Any) -> Any:
        is_single = isinstance(value, compat.Value) and value.dtype == paddle.float32
        return cast(value, dtypes[0]) if is_single else value

    try:
        return operator(*args, **kwargs)
    except TypeError as error:
        # A norm writes to its statistics alone, and they are in float32 already.
        if (writes_in_place(name) and name not in NORMS) or compat.WRONG_DTYPE_IN_GRAPH not in str(error):
            raise
        args, kwargs = convert((args, kwargs), widen)
        if not dtypes:
            raise
    result = operator(*args, **kwargs)
    if name in NORMS and isinstance(result, (tuple, list)):
        return (narrow(result[0]), *result[1:])
    return convert(result, narrow)


def _needs_gradient(tensors: list[Any]) -> bool:
    return compat.is_grad_enabled() and not all(tensor.stop_gradient for tensor in tensors)


def _in_float32(
    name: str, operator: Function, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Any], halves: list[Any]
) -> Any:
    wide = {id(tensor): cast(tensor, paddle.float32) for tensor in halves if compat.is_initialized(tensor)}
    if name in _OPTIMISERS:
        # Only the GPU's kernels update the float32 master copy, and it is the one that must not lose small steps.
        masters = {_master_of(tensor): tensor for tensor in tensors}
        wide.update({id(each): masters[each.name] for each in placement.tensors_in(args[:1]) if each.name in masters})

    def widen(value: Any) -> Any:
        return paddle.float32 if is_half(value) else wide.get(id(value), value)

    result = operator(*convert(args, widen), **convert(kwargs, widen))
    originals = {id(wide[id(tensor)]): tensor for tensor in halves if id(tensor) in wide}
    written = [value for value in placement.tensors_in((result,)) if id(value) in originals]
    if name in _WRITERS:
        written += [wide[id(tensor)] for tensor in placement.tensors_in(args[:1]) if id(tensor) in wide]
    if writes_in_place(name) or "out" in kwargs:
        for key, value in {id(value): value for value in written}.items():
            _write_back(originals[key], value)
    dtype = _result_dtype(name, (*args, *kwargs.values()), tensors, halves)
    first = next(placement.tensors_in((result,)), None)
    inputs = set(map(id, tensors))

    def narrow(value: Any) -> Any:
        if id(value) in originals:
            return originals[id(value)]
        if not isinstance(value, Tensor) or id(value) in inputs or (name in NORMS and value is not first):
            return value
        if dtype is None or value.dtype != paddle.float32 or not compat.is_initialized(value):
            return value
        return cast(value, dtype)

    return convert(result, narrow)


def _master_of(tensor: Any) -> str | None:
    """The name of the parameter whose master copy this is."""
    parameter, _, number = tensor.name.rpartition("_fp32_master_")
    return parameter if parameter and number.isdigit() else None


def _result_dtype(name: str, given: tuple[Any, ...], tensors: list[Any], halves: list[Any]) -> Any:
    """The dtype that a GPU would give, or None for float32."""
    for value in given:
        if isinstance(value, _DTYPE_CLASSES) and value.name.startswith(("FP", "BF", "FLOAT")):
            return value if is_half(value) else None
    if name in NORMS or name.endswith("_interp"):
        return tensors[0].dtype if holds_half(tensors[0]) else None
    promoted = any(tensor.dtype == paddle.float32 and tensor.ndim > 0 for tensor in tensors[:2])
    return None if promoted or len({tensor.dtype for tensor in halves}) > 1 else halves[0].dtype


def _write_back(tensor: Any, value: Any) -> None:
    narrowed = cast(value, tensor.dtype)
    if _needs_gradient([tensor, narrowed]):
        if not compat.ASSIGNMENT_HAS_GRADIENT:
            hint = "Use the operator that returns a new tensor, or Paddle 2.6 or later."
            raise errors.unsupported("An operator that changes a half tensor in place while gradients are on", hint)
        tensor[...] = narrowed
    else:
        with paddle.no_grad():
            ops.assign_out_(narrowed, tensor)
