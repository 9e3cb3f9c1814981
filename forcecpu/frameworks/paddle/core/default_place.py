"""The default place, which a GPU build sets to the GPU without being asked."""

from __future__ import annotations

from functools import partial
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

import paddle

from ....accounting import policy
from ....introspection import frames
from ....patching.patches import Patches
from ....queries import answers
from ....rules import scope
from ...common.stubs import Function, first_argument, nothing
from .. import compat
from ..compat import core, framework, untranslated
from . import placement, places, random_streams
from .placement import HOST, UNDECIDED
from .places import StandInPlace
from .reporting import report
from .state import before_operators, first_request, state, wrap_all_operators

_GET_DEVICE = "paddle.get_device"
_CHOOSING_KERNELS = compat.code_of("device", *{"is_bf16_supported"} & vars(paddle.device).keys())

# The place that Paddle chose by itself, and what stands for it. Paddle chooses once, so they outlast an activation.
_built_in: Any = None
_unasked: Any = None


def gpu() -> str | None:
    """The GPU on which a new tensor would land, if any."""
    name = places.name_of(compat.default_place())
    return name if places.is_gpu(name) else None


def request(kind: str, api: str, target: Any, name: str, nbytes: int | None = None) -> bool:
    """Reports a use of `target`, the place that `name` names. The first use of the build's own choice is noted too."""
    first_request.fire()
    if target is _unasked and not state.default_is_reported:
        state.default_is_reported = True
        report("default", api, name)
    on_cpu = report(kind, api, name, nbytes, explicit := is_explicit(target))
    if on_cpu and explicit and name != state.last_asked:
        commit(name)
    return on_cpu


def resolved(place: Any) -> Any:
    """What a place stands for now, which somebody may have taken from Paddle before the first request."""
    return _unasked if place is _built_in and policy.on_cpu() else place


def is_explicit(target: Any) -> bool:
    """Whether the program asked for this place, and did not take it by default or from a tensor."""
    return target is not _unasked and not places.is_borrowed(target) and not hasattr(target, places.DEVICE_NOTE)


def commit(name: Any) -> None:
    """The program has shown that it is written for a GPU build, whose default place is the GPU from the start."""
    first_request.fire()
    if not places.is_pinned(name):
        places.kind_in_use = places.full_name(name).partition(":")[0]
    if state.last_asked is None:
        _commit()
    state.last_asked = name


def heeding(answer: Any) -> Any:
    """Passes on an answer to "is there a GPU?". A program that has insisted on one counts on having it by default."""
    if state.last_asked is None and answer and policy.on_cpu() and answers.is_committed("paddle", "gpu"):
        commit("gpu")
    return answer


def _commit() -> None:
    global _unasked
    with random_streams.streams.lock:
        if placement.default == UNDECIDED:
            state.logged = WeakValueDictionary() if placement.may_hold_tensors() else None
            _unasked = StandInPlace(places.full_name(places.kind_in_use))
            placement.decide(_unasked.get_device_id())
            if compat.stored_default_place() is _built_in:
                compat.set_default_place(_unasked)
        if placement.off_default:
            wrap_all_operators.fire()
        random_streams.separate_at_first_use()


def _begin(patches: Patches) -> None:
    state.plain_place = state
    before_operators.fire()


def install(patches: Patches) -> None:
    first_request.add(patches, _begin)
    scope.state.on_moved["paddle"] = first_request.fire
    scope.state.chose_cpu["paddle"] = lambda: placement.current == HOST
    name = places.real_name_of(compat.default_place())
    state.found_gpu = name is not None or (not state.imported_hidden and _gpu_of_build() is not None)
    # Paddle calls this after every change of the default, its guards' and enable_static()'s included.
    patches.wrap(framework, "_set_dygraph_tracer_expected_place", _set_tracer_place)
    patches.wrap(paddle.device, "set_device", partial(_set_place, "paddle.set_device"))
    dygraph = compat.base.dygraph.base
    patches.wrap(dygraph, "enable_dygraph", partial(_set_place, "paddle.disable_static"))
    patches.wrap(dygraph, "guard", partial(_set_place, f"{compat.BASE}.dygraph.guard"), optional=True)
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
    placement.default = placement.current = HOST
    placement.off_default.clear()


def install_hidden(patches: Patches) -> None:
    global _built_in, _unasked
    current = compat.default_place()
    name = places.real_name_of(current) or (_gpu_of_build() if current is _built_in or state.imported_hidden else None)
    patches.on_undo(_hand_back)
    if name is not None:
        _built_in, _unasked = current, StandInPlace(name)
        places.kind_in_use = _unasked.get_device_type()
        placement.decide(_unasked.get_device_id())
    elif _gpu_of_build() is not None:
        placement.decide(HOST)
    elif _built_in is None:
        _built_in = _unasked = current
    if current is _built_in:
        compat.set_default_place(_unasked)
    _follow(compat.default_place())


def _gpu_of_build() -> str | None:
    if compat.CUDA_BUILD:
        return places.full_name("gpu")
    if core.is_compiled_with_xpu():
        return "xpu:0"
    return next((f"{kind}:0" for kind in compat.custom_device_types()), None)


def _follow(place: Any) -> None:
    """Notes that `place` is the default now."""
    is_undecided = placement.default == UNDECIDED and (place is _built_in or type(place) is core.Place)
    placement.expect(UNDECIDED if is_undecided else places.placement_named(places.name_of(place)))
    random_streams.leave_loaded(placement.current)
    is_plain = type(place) is places.CPUPlace and placement.current == placement.default and not first_request.fired
    state.plain_place = place if is_plain else state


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
        _follow(place)
    elif place is not None and place is _unasked:
        place = compat.store_default_place(_built_in)
    wrapped(place)


def _set_place(api: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    # A spawned rank is told its GPU after it has started.
    places.placement_named.cache_clear()
    device = first_argument(args, kwargs)
    name = places.name_of(device)
    on_cpu = name is not None and request("device", api, device, name)
    if name and on_cpu and type(device) not in (str, StandInPlace):
        args, kwargs = (StandInPlace(name),), {}
    elif name is None and device is not None and device is not _built_in and type(device) is not core.Place:
        placement.decide(HOST)
    with policy.already_counted():
        return wrapped(*args, **kwargs)


def _get_device(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    answer, frame, tensor = wrapped(*args, **kwargs), frames.caller(), first_argument(args, kwargs)
    by_program = frames.owner(frame) != frames.FRAMEWORK
    if isinstance(tensor, placement.Tensor) and by_program and first_request.fired and placement.on_gpu(tensor):
        return untranslated(
            answers.answer_for_gpu_tensor, "paddle", _GET_DEVICE, "gpu", answer, placement.of(tensor), frame
        )
    if answer != "cpu":
        return answer
    name = (name := gpu()) and places.full_name(name)
    asked_for = name if compat.default_place() is not _unasked else None
    if by_program:
        return asked_for or _answer_for_default(name, frame)
    # Recomputation refuses a CPU, and asks only to know whose random state to save.
    if compat.is_recomputation(frame) and (name or placement.off_default):
        return places.GPU
    # The guards of paddle.device put the previous device back by its name. The rest choose kernels by it.
    restores = frame.f_globals.get("__name__") == "paddle.device" and frame.f_code not in _CHOOSING_KERNELS
    return name if name and restores and (asked_for or state.last_asked) else answer


def _answer_for_default(name: str | None, frame: FrameType) -> str:
    if name and state.last_asked:
        return untranslated(answers.answer_for_gpu_tensor, "paddle", _GET_DEVICE, "gpu", "cpu", name, frame)
    if placement.current == HOST:
        return untranslated(answers.pretend_if_required, "paddle", _GET_DEVICE, "gpu", "cpu", places.GPU, frame)
    return heeding(untranslated(answers.about_gpu, "paddle", _GET_DEVICE, "gpu", str, "cpu", name or places.GPU))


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
