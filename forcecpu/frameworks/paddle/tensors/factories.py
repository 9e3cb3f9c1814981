"""New tensors and parameters, which land on the place that they are given or on the default one.

These wrappers lie on the path of programs that never use a GPU, so each does next to nothing for a CPU place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from ....accounting import policy
from ....introspection.frames import called_by_framework
from ....patching.patches import Patches
from ....rules import scope
from ...common.stubs import Function, first_argument
from .. import compat
from ..compat import ops
from ..core import default_place, interception, placement, places
from ..core.placement import Tensor
from ..core.places import CPUPlace
from ..core.reporting import report
from ..core.state import before_operators, state
from ..operators import empty_batches
from ..precision import half, rounding

FLOAT16, BFLOAT16 = half.HALVES
_MOST_EXPORTS = 4096


def install(patches: Patches) -> None:
    patches.around(ops, "full", _watching_full)
    for name in sorted(interception.FACTORIES - {"full"}):
        patches.around(ops, name, _watching(f"paddle.{name}"), optional=True)
    patches.around(ops, "cast", _watching_casts)
    patches.around(paddle.tensor.creation, "_to_tensor_non_static", _watching_uploads)
    patches.wrap(compat.base.layer_helper_base.LayerHelperBase, "create_parameter", _create_parameter)
    patches.redirect(paddle.utils.dlpack, "from_dlpack", _from_dlpack, optional=True)
    patches.redirect(paddle.utils.dlpack, "to_dlpack", _to_dlpack, optional=True)
    before_operators.add(patches, _watch_the_rest)


def _watch_the_rest(patches: Patches) -> None:
    patches.wrap(ops, "full_", _fill)
    patches.around(Tensor, "__init__", _constructing)


def mark_new_tensor(tensor: Any, name: str | None) -> None:
    """Notes the placement and the precision of a tensor that was made without an operator."""
    if policy.on_cpu():
        placement.put(tensor, places.is_gpu(name))
        if half.holds_half(tensor):
            half.expect()
        if name is not None and compat.FAILS_ON_EMPTY_BATCHES and tensor.shape[:1] == [0]:
            interception.set_filter(interception.EMPTY, empty_batches.run)


def _watching(api: str) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def create(*args: Any, **kwargs: Any) -> Any:
            target = args[-1] if args else None
            if type(target) is not CPUPlace or placement.default_is_gpu:
                return _create_on(api, target, original, args, kwargs)
            try:
                result = original(*args, **kwargs)
            except RuntimeError:
                return _create_on(api, target, original, args, kwargs)
            if type(result) is Tensor and result.element_size() == 2:
                mark_new_tensor(result, None)
            return result

        return create

    return make


def _watching_full(original: Function) -> Function:
    # Behind zeros() and ones(), and so worth the speed of a fixed signature.
    def full(shape: Any, value: Any, dtype: Any, place: Any = None, /, **options: Any) -> Any:
        if type(place) is not CPUPlace or placement.default_is_gpu or dtype is FLOAT16 or dtype is BFLOAT16 or options:
            return _create_on("paddle.full", place, original, (shape, value, dtype, place or CPUPlace()), options)
        return original(shape, value, dtype, place)

    return full


def _create_on(api: str, target: Any, original: Function, args: Any, kwargs: Any) -> Any:
    name, on_cpu = places.name_of(target), policy.on_cpu()
    if name is not None and on_cpu:
        args = (*args[:-1], CPUPlace())
    try:
        if on_cpu and any(map(half.is_half, args)):
            result = half.run(api.removeprefix("paddle."), original, args, kwargs)
        else:
            result = original(*args, **kwargs)
    except MemoryError:
        # The allocation that the GPU refused is the one that an audit is run to find.
        if name is not None:
            default_place.report_allocation(api, target, name, _size_from(args))
        raise
    if isinstance(result, Tensor):
        if name is not None:
            default_place.report_allocation(api, target, name, placement.size_of(result))
        mark_new_tensor(result, name)
    elif name is not None and target is not compat.default_place():
        report("device", api, name)
    return result


def _size_from(args: tuple[Any, ...]) -> int | None:
    dtype = next((value for value in args if isinstance(value, paddle.dtype)), None)
    return placement.size_as(args[0], dtype) if isinstance(args[0], (list, tuple)) else None


def _watching_casts(original: Function) -> Function:
    def cast(x: Any, dtype: Any, /, **options: Any) -> Any:
        if dtype is FLOAT16 or dtype is BFLOAT16:
            half.expect()
            if placement.on_gpu(x):
                return rounding.to_nearest(x, original(x, dtype, **options))
        return original(x, dtype, **options) if options else original(x, dtype)

    return cast


def _watching_uploads(original: Function) -> Function:
    def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Any:
        if type(place) is CPUPlace and not placement.default_is_gpu and not placement.off_default:
            result = original(data, dtype, place, stop_gradient)
            if result.element_size() == 2:
                mark_new_tensor(result, None)
            return result
        name = places.name_of(place)
        try:
            with policy.already_counted():
                result = original(data, dtype, CPUPlace() if policy.on_cpu() else place, stop_gradient)
        except MemoryError:
            if name is not None:
                default_place.report_allocation("paddle.to_tensor", place, name, getattr(data, "nbytes", None))
            raise
        if name is not None:
            default_place.report_allocation("paddle.to_tensor", place, name, placement.size_of(result))
        mark_new_tensor(result, name)
        return result

    return to_tensor


def _create_parameter(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    given = {**dict(zip(("attr", "shape", "dtype"), args)), **kwargs}
    target, dtype, api = kwargs.get("device") or compat.default_place(), given.get("dtype"), "paddle.create_parameter"
    name, is_wanted = places.name_of(target), given.get("attr") is not False
    if is_wanted and name is not None:
        if default_place.report_allocation(api, target, name, placement.size_as(given["shape"], dtype)):
            kwargs.pop("device", None)
    elif is_wanted and scope.holds(scope.TOLD_CPU):
        report("allocation", api, "gpu", placement.size_as(given["shape"], dtype), explicit=False)
    if half.is_half(dtype) or (dtype or paddle.get_default_dtype()) in ("float16", "bfloat16", "uint16"):
        half.expect()
    with policy.already_counted():
        parameter = wrapped(*args, **kwargs)
    if isinstance(parameter, Tensor):
        mark_new_tensor(parameter, name)
    return parameter


def _from_dlpack(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    name = places.name_of(kwargs.get("device"))
    tensor = wrapped(*args, **(kwargs if name is None else {**kwargs, "device": None}))
    if isinstance(tensor, Tensor) and tensor.place.is_cpu_place():
        placement.borrows_memory = True
        source = first_argument(args, kwargs)
        if isinstance(source, Tensor):
            came_from_gpu = placement.on_gpu(source)
        else:
            came_from_gpu = state.exported.pop(id(source), None) == list(tensor.shape)
        mark_new_tensor(tensor, places.GPU if came_from_gpu else None)
    return tensor if name is None else tensor.to(name)


def _to_dlpack(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    capsule, x = wrapped(*args, **kwargs), first_argument(args, kwargs)
    if isinstance(x, Tensor) and placement.on_gpu(x):
        # A capsule that goes to another framework never comes back to be struck off.
        if len(state.exported) >= _MOST_EXPORTS:
            del state.exported[next(iter(state.exported))]
        state.exported[id(capsule)] = list(x.shape)
    return capsule


def _fill(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    # An optimiser's state is made empty, and gets its memory here.
    is_new = isinstance(tensor := args[0], Tensor) and not tensor._is_initialized()
    result = wrapped(*args, **kwargs)
    name = places.name_of(args[-1]) if is_new else None
    if name is not None:
        default_place.report_allocation("paddle.full", args[-1], name, placement.size_of(tensor))
        mark_new_tensor(tensor, name)
    return result


def _constructing(original: Function) -> Function:
    def construct(tensor: Any, *args: Any, **kwargs: Any) -> None:
        ours = policy.on_cpu() and not called_by_framework()
        target = kwargs.get("place", args[1] if len(args) > 1 else None)
        name = places.name_of(target) if ours else None
        if name is not None and "place" in kwargs:
            kwargs["place"] = CPUPlace()
        elif name is not None:
            args = (args[0], CPUPlace(), *args[2:])
        # Paddle 2.6 takes even an empty dict for keywords.
        if kwargs:
            original(tensor, *args, **kwargs)
        else:
            original(tensor, *args)
        if not ours:
            return
        if "device" in kwargs:
            mark_new_tensor(tensor, name or places.name_of(kwargs["device"]))
        elif name is not None or isinstance(args[0] if args else kwargs.get("value"), np.ndarray):
            target = compat.default_place() if target is None else target
            name = places.name_of(target)
            if name is not None:
                default_place.report_allocation("paddle.Tensor", target, name, placement.size_of(tensor))
            mark_new_tensor(tensor, name)

    return construct
