"""New tensors and parameters, which land on the place that they are given or on the default one.

These wrappers lie on the path of programs that never use a GPU, so each does next to nothing for a CPU place.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import paddle

from ....accounting import policy
from ....compat import removeprefix
from ....introspection.frames import called_by_framework
from ....patching.patches import Patches
from ....rules import scope
from ...common.stubs import Function, first_argument
from .. import compat
from ..compat import ops
from ..core import default_place, interception, placement, places, random_streams
from ..core.placement import HOST, Tensor
from ..core.places import CPUPlace
from ..core.reporting import report
from ..core.state import before_operators, state
from ..operators import empty_batches
from ..precision import half, rounding

FLOAT16, BFLOAT16 = half.HALVES
_MOST_EXPORTS = 4096
_DRAWS = ("gaussian", "randint", "randperm", "truncated_gaussian_random", "uniform", *compat.RENAMED_DRAWS)
_RANDOM = frozenset(f"paddle.{name}" for name in _DRAWS)


def install(patches: Patches) -> None:
    patches.around(ops, "full", _watching_full, optional=compat.ONLY_LEGACY_OPS)
    for name in sorted(interception.FACTORIES - {"full"}):
        patches.around(ops, name, _watching(f"paddle.{name}"), optional=True)
    patches.around(ops, "cast", _watching_casts, optional=compat.ONLY_LEGACY_OPS)
    patches.around(paddle.tensor.creation, compat.TO_TENSOR, _watching_uploads)
    patches.wrap(compat.base.dygraph.base, "to_variable", _to_variable, optional=True)
    patches.wrap(compat.base.layer_helper_base.LayerHelperBase, "create_parameter", _create_parameter)
    patches.redirect(compat.module("utils.dlpack", optional=True), "from_dlpack", _from_dlpack, optional=True)
    patches.redirect(compat.module("utils.dlpack", optional=True), "to_dlpack", _to_dlpack, optional=True)
    before_operators.add(patches, _watch_the_rest)


def _watch_the_rest(patches: Patches) -> None:
    for name in interception.FILLERS:
        patches.wrap(ops, name, _fill, optional=compat.HAS_FLUID)
    for owner in (Tensor, compat.Parameter):
        patches.around(owner, "__deepcopy__", _copying)
    for name in ("sparse_coo_tensor", "sparse_csr_tensor"):
        patches.around(compat.eager, name, _from_values, optional=compat.HAS_FLUID)
    patches.around(Tensor, "__init__", _constructing)


def mark_new_tensor(tensor: Any, where: int) -> None:
    """Notes the placement and the precision of a tensor that was made without an operator."""
    if policy.on_cpu():
        placement.put(tensor, where)
        if state.logged is not None:
            state.logged[id(tensor)] = tensor
        half.notice(tensor)
        if where >= 0 and compat.FAILS_ON_EMPTY_BATCHES and tensor.shape[:1] == [0]:
            interception.set_filter(interception.EMPTY, empty_batches.run)


def note_new_tensor(api: str, tensor: Any, place: Any) -> None:
    """Reports and marks a tensor that has been made for `place`."""
    if (name := places.name_of(place)) is not None:
        default_place.request("allocation", api, place, name, placement.size_of(tensor))
    mark_new_tensor(tensor, places.placement_of(place))


def _watching(api: str) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def create(*args: Any, **kwargs: Any) -> Any:
            target = args[-1] if args else None
            if target is not state.plain_place:
                return _create_on(api, target, original, args, kwargs)
            try:
                result = original(*args, **kwargs)
            except RuntimeError:
                return _create_on(api, target, original, args, kwargs)
            if type(result) is Tensor and compat.element_size(result) == 2:
                half.notice(result)
            return result

        return create

    return make


def _watching_full(original: Function) -> Function:
    # Behind zeros() and ones(), and so worth the speed of a fixed signature.
    def full(shape: Any, value: Any, dtype: Any, place: Any = None, /, **options: Any) -> Any:
        if place is not state.plain_place or dtype is FLOAT16 or dtype is BFLOAT16 or options:
            return _create_on("paddle.full", place, original, (shape, value, dtype, place or CPUPlace()), options)
        return original(shape, value, dtype, place)

    return full


def _create_on(api: str, target: Any, original: Function, args: Any, kwargs: Any) -> Any:
    name, on_cpu = places.name_of(target), policy.on_cpu()
    if name is not None and on_cpu:
        args = (*args[:-1], CPUPlace())
    if api in _RANDOM and on_cpu:
        if name is not None and default_place.is_explicit(target):
            default_place.commit(name)
        original = partial(random_streams.draw, places.placement_of(target), original)
    try:
        if on_cpu and any(map(half.is_half, args)):
            result = half.run(removeprefix(api, "paddle."), original, args, kwargs)
        else:
            result = original(*args, **kwargs)
    except MemoryError:
        # The allocation that the GPU refused is the one that an audit is run to find.
        if name is not None:
            default_place.request("allocation", api, target, name, _size_from(args))
        raise
    if isinstance(result, Tensor):
        note_new_tensor(api, result, target)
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
        if place is state.plain_place and not placement.off_default:
            result = original(data, dtype, place, stop_gradient)
            if compat.element_size(result) == 2:
                half.notice(result)
            return result
        place = compat.framework._get_paddle_place(place) or compat.default_place()
        name = places.name_of(place)
        try:
            with policy.already_counted():
                result = original(data, dtype, CPUPlace() if name and policy.on_cpu() else place, stop_gradient)
        except MemoryError:
            if name is not None:
                default_place.request("allocation", "paddle.to_tensor", place, name, getattr(data, "nbytes", None))
            raise
        note_new_tensor("paddle.to_tensor", result, place)
        return result

    return to_tensor


def _to_variable(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    result, place = wrapped(*args, **kwargs), compat.default_place()
    if isinstance(args[0] if args else kwargs["value"], (np.ndarray, list, tuple)) and isinstance(result, Tensor):
        note_new_tensor(f"{compat.BASE}.dygraph.to_variable", result, place)
    return result


def _create_parameter(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    given = {**dict(zip(("attr", "shape", "dtype"), args)), **kwargs}
    target, dtype, api = kwargs.get("device") or compat.default_place(), given.get("dtype"), "paddle.create_parameter"
    name, is_wanted = places.name_of(target), given.get("attr") is not False
    if is_wanted and name is not None:
        if default_place.request("allocation", api, target, name, placement.size_as(given["shape"], dtype)):
            kwargs.pop("device", None)
    elif is_wanted and scope.holds(scope.TOLD_CPU):
        report("allocation", api, "gpu", placement.size_as(given["shape"], dtype), explicit=False)
    if half.is_half(dtype) or (dtype or paddle.get_default_dtype()) in ("float16", "bfloat16", "uint16"):
        half.expect()
    where = places.placement_of(target)
    # An initialiser draws on the default place.
    guard = (
        compat.framework._dygraph_place_guard(places.StandInPlace(name))
        if name and where != placement.current and policy.on_cpu()
        else nullcontext()
    )
    with policy.already_counted(), guard:
        parameter = wrapped(*args, **kwargs)
    if isinstance(parameter, Tensor):
        mark_new_tensor(parameter, where)
    return parameter


def _from_dlpack(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    name = places.name_of(kwargs.get("device"))
    tensor = wrapped(*args, **(kwargs if name is None else {**kwargs, "device": None}))
    if isinstance(tensor, Tensor) and tensor.place.is_cpu_place():
        placement.borrows_memory = True
        source = first_argument(args, kwargs)
        if isinstance(source, Tensor):
            where = placement.of(source)
        else:
            shape, where = state.exported.pop(id(source), (None, HOST))
            where = where if shape == list(tensor.shape) else HOST
        placement.put(tensor, where, follow=placement.default != placement.UNDECIDED)
        half.notice(tensor)
    return tensor if name is None else tensor.to(name)


def _to_dlpack(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    capsule, x = wrapped(*args, **kwargs), first_argument(args, kwargs)
    if isinstance(x, Tensor) and placement.of(x) != HOST:
        # A capsule that goes to another framework never comes back to be struck off.
        if len(state.exported) >= _MOST_EXPORTS:
            del state.exported[next(iter(state.exported))]
        state.exported[id(capsule)] = (list(x.shape), placement.of(x))
    return capsule


def _fill(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    # An optimiser's state is made empty, and gets its memory here.
    is_new = isinstance(tensor := args[0], Tensor) and not compat.is_initialized(tensor)
    result = wrapped(*args, **kwargs)
    name = places.name_of(args[-1]) if is_new else None
    if name is not None:
        default_place.request("allocation", "paddle.full", args[-1], name, placement.size_of(tensor))
    # Adam keeps two numbers on the host, which are not worth watching every operator for.
    if name is not None or (is_new and placement.current < 0):
        mark_new_tensor(tensor, places.placement_of(args[-1]))
    return result


def _copying(original: Function) -> Function:
    def __deepcopy__(tensor: Any, memo: Any) -> Any:
        result, name = original(tensor, memo), places.name_for(placement.of(tensor))
        if name is not None:
            report("allocation", "copy.deepcopy", name, placement.size_of(result), explicit=False)
        mark_new_tensor(result, placement.of(tensor))
        return result

    return __deepcopy__


def _from_values(original: Function) -> Function:
    def sparse_tensor(*args: Any) -> Any:
        result = original(*args)
        placement.put(result, max(HOST, placement.among(args)))
        return result

    return sparse_tensor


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
        source = args[0] if args else kwargs.get("value")
        if "device" in kwargs:
            mark_new_tensor(tensor, places.placement_named(name or places.name_of(kwargs["device"])))
        elif name is not None or isinstance(source, (np.ndarray, Tensor)):
            target = compat.default_place() if target is None else target
            name, where = places.name_of(target), places.placement_of(target)
            is_shared = isinstance(source, Tensor) and where in (placement.of(source), placement.UNDECIDED)
            if isinstance(source, Tensor) and not is_shared and compat.is_dense(source):
                original(tensor, source._copy_to(CPUPlace(), True))
            if name is not None and not is_shared:
                default_place.request("allocation", "paddle.Tensor", target, name, placement.size_of(tensor))
            mark_new_tensor(tensor, where)

    return construct
