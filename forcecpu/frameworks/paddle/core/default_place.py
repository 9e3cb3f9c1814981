"""The default place, which a GPU build sets to the GPU without being asked."""

from __future__ import annotations

from functools import partial
from typing import Any

import paddle

from ....accounting import policy
from ....introspection import frames
from ....patching.patches import Patches
from ....queries import answers
from ....rules import scope
from ...common.stubs import Function, first_argument, nothing
from .. import compat
from ..compat import core, framework
from . import placement, places
from .places import StandInPlace
from .reporting import report
from .state import before_operators, first_request, state

# The place that Paddle chose by itself, and what stands for it. Paddle chooses once, so they outlast an activation.
_built_in: Any = None
_unasked: Any = None


def gpu() -> str | None:
    """The GPU on which a new tensor would land, if any."""
    name = places.name_of(compat.default_place())
    return name if places.is_gpu(name) else None


def report_allocation(api: str, target: Any, name: str, nbytes: int | None) -> bool:
    """Reports memory taken on `target`, the place that `name` names."""
    return report("allocation", api, name, nbytes, is_explicit(api, target, name))


def is_explicit(api: str, target: Any, name: str) -> bool:
    """Whether the program asked for this place. The first use of the build's own choice is reported."""
    first_request.fire()
    if target is _unasked and not state.default_is_reported:
        state.default_is_reported = True
        report("default", api, name)
    return target is not _unasked and not places.is_borrowed(target)


def install(patches: Patches) -> None:
    first_request.add(patches, lambda _: before_operators.fire())
    scope.state.on_moved["paddle"] = first_request.fire
    scope.state.chose_cpu["paddle"] = lambda: gpu() is None and (state.device_is_chosen or compat.CUDA_BUILD)
    name = places.real_name_of(compat.default_place())
    state.found_gpu = name is not None or (not state.imported_hidden and _gpu_of_build() is not None)
    # Paddle calls this after every change of the default, its guards' and enable_static()'s included.
    patches.wrap(framework, "_set_dygraph_tracer_expected_place", _set_tracer_place)
    patches.wrap(paddle.device, "set_device", partial(_set_place, "paddle.set_device"))
    dygraph = compat.base.dygraph.base
    patches.wrap(dygraph, "enable_dygraph", partial(_set_place, "paddle.disable_static"))
    patches.wrap(dygraph, "guard", partial(_set_place, "paddle.base.dygraph.guard"), optional=True)
    patches.redirect(paddle.device, "get_device", _get_device)
    if compat.device_guard:
        patches.wrap(compat.device_guard, "__init__", partial(_set_place, "paddle.device.device_guard"))
        patches.redirect(compat.device_guard, "__enter__", partial(_switch_to, "_target_place"))
        patches.redirect(compat.device_guard, "__exit__", partial(_switch_to, "_original_place"))
    if compat.cuda:
        patches.redirect(compat.cuda, "set_device", partial(_by_index, places.name_of))
        patches.redirect(compat.cuda.device, "__init__", partial(_by_index, nothing))


def install_visible(patches: Patches) -> None:
    global _built_in, _unasked
    if places.real_name_of(compat.default_place()) is not None:
        _built_in = _unasked = compat.default_place()
        state.device_is_chosen = True
    placement.default_is_gpu = False
    placement.off_default.clear()


def install_hidden(patches: Patches) -> None:
    global _built_in, _unasked
    current = compat.default_place()
    name = places.real_name_of(current) or (_gpu_of_build() if current is _built_in or state.imported_hidden else None)
    patches.on_undo(_hand_back)
    if name is not None:
        _built_in, _unasked, state.device_is_chosen = current, StandInPlace(name), True
        compat.set_default_place(_unasked)
    placement.expect(gpu() is not None)


def _gpu_of_build() -> str | None:
    if compat.CUDA_BUILD:
        return places.GPU
    if core.is_compiled_with_xpu():
        return "xpu:0"
    return next((f"{kind}:0" for kind in core.get_all_custom_device_type()), None)


def _hand_back() -> None:
    current = compat.stored_default_place()
    if current is _unasked or (type(current) is StandInPlace and places.real_name_of(_built_in)):
        compat.set_default_place(_built_in)


def _set_tracer_place(wrapped: Any, _: None, args: Any, kwargs: Any) -> None:
    global _built_in, _unasked
    place = first_argument(args, kwargs)
    if place is not None and policy.on_cpu():
        name = places.real_name_of(place)
        if name is not None and _built_in is None:
            # The program had set the CPU before we were switched on, and a guard is putting the GPU back.
            _built_in, _unasked = place, StandInPlace(name)
        if place is _built_in:
            place = compat.store_default_place(_unasked)
        elif name is not None:
            place = compat.store_default_place(StandInPlace(name))
        placement.expect(places.is_gpu(places.name_of(place)))
    elif place is not None and place is _unasked:
        place = compat.store_default_place(_built_in)
    wrapped(place)


def _set_place(api: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    device = first_argument(args, kwargs)
    name = places.name_of(device)
    on_cpu = name is not None and report("device", api, name, explicit=is_explicit(api, device, name))
    if name and on_cpu and type(device) not in (str, StandInPlace):
        args, kwargs = (StandInPlace(name),), {}
    with policy.already_counted():
        result = wrapped(*args, **kwargs)
    state.device_is_chosen |= device is not None
    return result


def _get_device(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    answer = wrapped(*args, **kwargs)
    if answer != "cpu":
        return answer
    frame, name = frames.caller(), gpu()
    asked_for = _full_name(name) if name and compat.default_place() is not _unasked else None
    if frames.owner(frame) != frames.FRAMEWORK:
        return asked_for or answers.pretend_if_required("paddle", "paddle.get_device", "gpu", answer, places.GPU)
    module = frame.f_globals.get("__name__", "")
    # Recomputation refuses a CPU, and asks only to know whose random state to save.
    if module.startswith("paddle.distributed.fleet.recompute") and (name or placement.off_default):
        return places.GPU
    # The guards of paddle.device put the previous device back by its name. The rest choose kernels by it.
    restores = module == "paddle.device" and frame.f_code.co_name != "is_bf16_supported"
    return asked_for if asked_for and restores else answer


def _full_name(name: str) -> str:
    kind, _, index = name.lower().partition(":")
    return f"{'gpu' if kind in ('cuda', 'dcu') else kind}:{index or 0}"


def _switch_to(attribute: str, wrapped: Any, guard: Any, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    # The guard takes our stand-in for the CPU, and sees nothing to do.
    compat.set_default_place(getattr(guard, attribute))
    return result


def _by_index(rename: Function, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """In paddle.cuda a number names a GPU, whatever the default is."""
    device = first_argument(args, kwargs)
    if device is None:
        return wrapped(*args, **kwargs)
    device = f"gpu:{device}" if isinstance(device, int) and device >= 0 else device
    return wrapped(rename(device) or device)
