"""The default place, which a GPU build sets to the GPU without being asked."""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable
from typing import Any

import paddle
from paddle.base import core, framework

from ....accounting import policy
from ....introspection import frames
from ....patching.patches import Patches
from ....queries import answers
from . import first_request, placement, places
from .places import StandInPlace
from .reporting import report

CUDA_BUILD = core.is_compiled_with_cuda()
_INDEX_WANTED = re.compile(r"""get_device\(\)\.split\(["']:["']\)\[-?1\]""")

# The place that Paddle chose by itself at import, and what stands for it.
_built_in: Any = None
_unasked: Any = None
_announced = False
chosen = False
"""Whether the program has set a device, or the build has."""
found_gpu = False
"""Whether Paddle saw a GPU before we could hide it, so that some tensors may really be there."""


def place() -> Any:
    return framework._current_expected_place_()


def gpu() -> str | None:
    """The GPU on which a new tensor would land, if any."""
    name = places.name_of(place())
    return name if places.is_gpu(name) else None


def report_allocation(api: str, target: Any, name: str, nbytes: int | None) -> bool:
    """Reports memory taken on `target`, the place that `name` names."""
    return report("allocation", api, name, nbytes, is_explicit(api, target, name))


def is_explicit(api: str, target: Any, name: str) -> bool:
    """Whether the program asked for this place. The first use of the build's own choice is reported."""
    global _announced
    first_request.begin()
    if target is _unasked and not _announced:
        _announced = True
        report("default", api, name)
    return target is not _unasked and not places.is_borrowed(target)


def install(patches: Patches, imported_earlier: bool) -> None:
    _take_over(patches, imported_earlier)
    # Paddle calls this after every change of the default, its guards' and enable_static()'s included.
    patches.around(framework, "_set_dygraph_tracer_expected_place", _wrap_set_place)
    patches.wrap(paddle.device, "set_device", _setting("paddle.set_device"))
    patches.wrap(paddle.base.dygraph.base, "enable_dygraph", _setting("paddle.disable_static"))
    patches.wrap(paddle.base.dygraph.base, "guard", _setting("paddle.base.dygraph.guard"), optional=True)
    patches.around(paddle.device, "get_device", _getting)
    if hasattr(paddle.device, "device_guard"):
        patches.wrap(paddle.device.device_guard, "__init__", _setting("paddle.device.device_guard"))
        patches.around(paddle.device.device_guard, "__enter__", _switching_to("_target_place"))
        patches.around(paddle.device.device_guard, "__exit__", _switching_to("_original_place"))
    if hasattr(paddle, "cuda"):
        patches.wrap(paddle.cuda, "set_device", _indexed(_set_cuda_device))
        patches.wrap(paddle.cuda.device, "__init__", _indexed(_call))


def _take_over(patches: Patches, imported_earlier: bool) -> None:
    global _built_in, _unasked, _announced, chosen, found_gpu
    current = place()
    name = places.real_name_of(current)
    found_gpu = name is not None or (imported_earlier and _gpu_of_build() is not None)
    if name is None and (current is _built_in or not imported_earlier) and policy.redirecting:
        name = _gpu_of_build()
    if name is not None:
        _built_in = _unasked = current
        _announced, chosen = False, True
    if not policy.redirecting:
        placement.default_is_gpu = False
        placement.off_default.clear()
        return
    if name is not None:
        _unasked = StandInPlace(name)
        framework._set_expected_place(_unasked)
    patches.on_undo(_hand_back)
    placement.expect(gpu() is not None)


def _gpu_of_build() -> str | None:
    if CUDA_BUILD:
        return places.GPU
    if core.is_compiled_with_xpu():
        return "xpu:0"
    return next((f"{kind}:0" for kind in core.get_all_custom_device_type()), None)


def _hand_back() -> None:
    current = framework._global_expected_place_
    if current is _unasked or (type(current) is StandInPlace and places.real_name_of(_built_in)):
        framework._set_expected_place(_built_in)


def _wrap_set_place(original: Callable[[Any], None]) -> Callable[[Any], None]:
    def announce(place: Any) -> None:
        global _built_in, _unasked
        if policy.redirecting and place is not None:
            name = places.real_name_of(place)
            if name is not None and _built_in is None:
                # The program had set the CPU before we were switched on, and a guard is putting the GPU back.
                _built_in, _unasked = place, StandInPlace(name)
            if place is _built_in:
                place = framework._global_expected_place_ = _unasked
            elif name is not None:
                place = framework._global_expected_place_ = StandInPlace(name)
            placement.expect(places.is_gpu(places.name_of(place)))
        elif place is _unasked and place is not None:
            place = framework._global_expected_place_ = _built_in
        original(place)

    return announce


def _setting(api: str) -> Callable[..., Any]:
    def set_place(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        global chosen
        device = next(iter((*args, *kwargs.values())), None)
        name = places.name_of(device)
        if name is not None:
            report("device", api, name, explicit=is_explicit(api, device, name))
            if policy.redirecting and type(device) not in (str, StandInPlace):
                args, kwargs = (StandInPlace(name),), {}
        with policy.already_counted():
            result = wrapped(*args, **kwargs)
        chosen |= device is not None
        return result

    return set_place


def _getting(original: Callable[..., Any]) -> Callable[..., Any]:
    def get_device(*args: Any, **kwargs: Any) -> Any:
        answer = original(*args, **kwargs)
        if answer != "cpu" or not policy.redirecting:
            return answer
        frame = frames.caller()
        name = gpu()
        if frames.owner(frame) == frames.FRAMEWORK:
            module = frame.f_globals.get("__name__", "")
            # Recomputation refuses a CPU, and asks only to know whose random state to save.
            if module.startswith("paddle.distributed.fleet.recompute") and (name or placement.off_default):
                return places.GPU
            # The guards of paddle.device put the previous device back by its name. The rest choose kernels by it.
            restores = module == "paddle.device" and frame.f_code.co_name != "is_bf16_supported"
            return _full_name(name) if name and restores and place() is not _unasked else answer
        if name is not None and place() is not _unasked:
            return _full_name(name)
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if policy.pretend != "never" and "int(" in line and _INDEX_WANTED.search(line):
            policy.query("paddle", "paddle.get_device", "gpu", places.GPU)
            return places.GPU
        return answers.pretend_if_required("paddle", "paddle.get_device", "gpu", answer, places.GPU)

    return get_device


def _full_name(name: str) -> str:
    kind, _, index = name.lower().partition(":")
    return f"{'gpu' if kind in ('cuda', 'dcu') else kind}:{index or 0}"


def _switching_to(attribute: str) -> Callable[[Any], Any]:
    def make(original: Callable[..., Any]) -> Callable[..., Any]:
        def switch(guard: Any, *error: Any) -> Any:
            result = original(guard, *error)
            # The guard takes our stand-in for the CPU, and sees nothing to do.
            if policy.redirecting:
                framework._set_expected_place(getattr(guard, attribute))
            return result

        return switch

    return make


def _indexed(handle: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """In paddle.cuda a number names a GPU, whatever the default is."""

    def wrapper(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        device = next(iter((*args, *kwargs.values())), None)
        if not policy.redirecting or device is None:
            return wrapped(*args, **kwargs)
        return handle(wrapped, f"gpu:{device}" if isinstance(device, int) and device >= 0 else device)

    return wrapper


def _set_cuda_device(wrapped: Any, device: Any) -> Any:
    return wrapped(places.name_of(device) or device)


def _call(wrapped: Any, device: Any) -> Any:
    return wrapped(device)
