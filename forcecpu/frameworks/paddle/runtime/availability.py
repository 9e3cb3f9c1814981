"""Questions about the GPU: whether there is one, what it is, and how much of its memory is in use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from sys import _getframe
from types import SimpleNamespace
from typing import Any

import paddle
from paddle.base import core

from ....accounting import policy
from ....introspection.frames import FRAMEWORK, LIBRARY, called_by_framework, owner, owners
from ....patching.patches import Patches
from ....queries import answers
from ...common import cores, host
from ..core import default_place, first_request, placement, places

Function = Callable[..., Any]


def _properties() -> SimpleNamespace:
    return SimpleNamespace(
        name=host.NAME,
        major=host.CAPABILITY[0],
        minor=host.CAPABILITY[1],
        total_memory=host.total_memory(),
        multi_processor_count=cores.allowed_cores(),
        is_multi_gpu_board=0,
        is_integrated=0,
    )


def _peak() -> int:
    return core.host_memory_stat_peak_value("Allocated", 0)


def _reset_peak() -> None:
    core.host_memory_stat_reset_peak_value("Allocated", 0)


ANSWERS: dict[str, Callable[[], Any]] = {
    "get_device_properties": _properties,
    "get_device_name": lambda: _properties().name,
    "get_device_capability": lambda: host.CAPABILITY,
    "memory_allocated": placement.memory_in_use,
    "memory_reserved": placement.memory_in_use,
    "max_memory_allocated": _peak,
    "max_memory_reserved": _peak,
    "memory_used": placement.memory_in_use,
    "memory_total": host.total_memory,
    "mem_get_info": lambda: (host.free_memory(), host.total_memory()),
    "reset_max_memory_allocated": _reset_peak,
    "reset_max_memory_reserved": _reset_peak,
    "reset_peak_memory_stats": _reset_peak,
    "memory_summary": lambda: print(f"{placement.memory_in_use()} bytes allocated on the CPU, {_peak()} at the peak"),
    "set_debug_level": lambda: None,
    "vmm_compact": lambda: 0,
    "empty_cache": lambda: None,
    "ipc_collect": lambda: None,
    "synchronize": lambda: None,
}
_ABSENT_FROM_CPU_BUILDS = ("empty_cache", "memory_allocated", "memory_reserved")


def namespaces() -> list[Any]:
    """The modules that hold the functions of a device."""
    found = (paddle.device.cuda, paddle.device.xpu, paddle.device, getattr(paddle, "cuda", None))
    return [module for module in found if module is not None]


def install(patches: Patches) -> None:
    for module in namespaces():
        kind = "xpu" if module is paddle.device.xpu else "gpu"
        for name, answer in ANSWERS.items():
            api = f"{module.__name__}.{name}"
            patches.around(module, name, answering(api, kind, answer), optional=True, rebind=_defines(module, name))
        api = f"{module.__name__}.device_count"
        patches.around(
            module, "device_count", _counting(api, kind), optional=True, rebind=_defines(module, "device_count")
        )
        for name in ("is_available", "is_initialized"):
            patches.around(module, name, _asking(f"{module.__name__}.{name}", kind), optional=True)
    for name, kind in (("cuda", "gpu"), ("xpu", "xpu"), ("ipu", "ipu")):
        function = f"is_compiled_with_{name}"
        patches.around(paddle.device, function, _asking_build(f"paddle.{function}", kind), optional=True)
    patches.around(paddle.device, "is_compiled_with_custom_device", _asking_plugin)
    for name in ("is_float16_supported", "is_bfloat16_supported"):
        patches.around(paddle.amp, name, _supporting_half, optional=True)
    patches.around(paddle.device, "is_bf16_supported", _supporting_half, optional=True)
    patches.around(paddle.device, "get_cudnn_version", _cudnn_version)
    for name in ("get_available_device", "get_all_device_type"):
        patches.around(paddle.device, name, _without_gpus)
    for name in _ABSENT_FROM_CPU_BUILDS:
        if policy.redirecting and name in paddle.device.__all__ and name not in vars(paddle.device):
            patches.set(paddle.device, name, answering(f"paddle.device.{name}", "gpu", ANSWERS[name])(ANSWERS[name]))
    _patch_core(patches)
    patches.around(
        core.Place, "is_gpu_place", partial(_wrap_is_gpu, "paddle.Tensor.place.is_gpu_place", _stands_for_gpu)
    )
    if isinstance(vars(placement.Tensor).get("is_cuda"), property):
        is_cuda = _wrap_is_gpu("paddle.Tensor.is_cuda", placement.on_gpu, placement.Tensor.is_cuda.fget)
        patches.set(placement.Tensor, "is_cuda", property(is_cuda))
    first_request.defer(
        patches, "is_cpu_place", lambda late: late.around(core.Place, "is_cpu_place", _wrap_is_cpu_place)
    )


def _defines(module: Any, name: str) -> bool:
    """Whether the function is the module's own, and not a second name for another's."""
    return getattr(getattr(module, name, None), "__module__", None) == module.__name__


def _patch_core(patches: Patches) -> None:
    count = _counting("paddle.base.core.get_cuda_device_count", "gpu")
    if hasattr(core, "get_cuda_device_count"):
        patches.around(core, "get_cuda_device_count", count)
    elif policy.redirecting:
        patches.set(core, "get_cuda_device_count", count(lambda: 0))
    for name, answer in (("get_cuda_current_device_id", lambda: 0), ("gpu_memory_available", host.free_memory)):
        provide(patches, name, answer)
    patches.around(core, "is_compiled_with_cuda", _asking_build("paddle.is_compiled_with_cuda", "gpu"), rebind=False)


def provide(patches: Patches, name: str, answer: Callable[[], Any]) -> None:
    """Answers for a function of `core`, whether or not this build has it."""
    make = answering(f"paddle.base.core.{name}", "gpu", answer)
    if hasattr(core, name):
        patches.around(core, name, make)
    elif policy.redirecting:
        patches.set(core, name, make(answer))


def answering(api: str, device: str, answer: Callable[[], Any]) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def ask(*args: Any, **kwargs: Any) -> Any:
            if not called_by_framework():
                policy.query("paddle", api, device)
            return answer() if policy.redirecting else original(*args, **kwargs)

        return ask

    return make


def _counting(api: str, device: str) -> Callable[[Function], Function]:
    return lambda original: lambda: answers.count("paddle", api, device, original)


def _asking(api: str, device: str) -> Callable[[Function], Function]:
    return lambda original: lambda: answers.available("paddle", api, device, original)


def _asking_build(api: str, device: str) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        truth = original()

        def is_compiled() -> bool:
            # Paddle asks this on its way to many operators.
            if owners.get(_getframe(1).f_code.co_filename) == FRAMEWORK:
                return truth
            return answers.available("paddle", api, device, original, truth)

        return is_compiled

    return make


def _asking_plugin(original: Function) -> Function:
    def is_compiled(device_type: str) -> bool:
        truth = original(device_type)
        return answers.available("paddle", "paddle.is_compiled_with_custom_device", device_type, lambda: truth, truth)

    return is_compiled


def _supporting_half(original: Function) -> Function:
    def is_supported(*args: Any, **kwargs: Any) -> bool:
        if policy.redirecting and not called_by_framework():
            asked = next(filter(None, map(places.name_of, (*args, *kwargs.values()))), None)
            if asked or default_place.gpu() or answers.pretend_if_required("paddle", "paddle.amp", "gpu", False, True):
                return True
        return original(*args, **kwargs)

    return is_supported


def _cudnn_version(original: Function) -> Function:
    def get_cudnn_version() -> int | None:
        try:
            return original()
        except RuntimeError:
            # A GPU build raises if cuDNN is not installed, which nothing here needs.
            if not policy.redirecting:
                raise
        return None

    return get_cudnn_version


def _without_gpus(original: Function) -> Function:
    def listing() -> list[str]:
        return [name for name in original() if not (policy.redirecting and places.name_of(name))]

    return listing


def _stands_for_gpu(place: Any) -> bool:
    return places.is_gpu(places.name_of(place))


def _wrap_is_gpu(api: str, would_be: Callable[[Any], bool], original: Function) -> Function:
    def is_on_gpu(subject: Any) -> bool:
        truth = original(subject)
        if truth or owners.get(_getframe(1).f_code.co_filename) == FRAMEWORK:
            return truth
        return answers.is_on_gpu("paddle", api, "gpu", first_request.in_use and would_be(subject))

    return is_on_gpu


def _wrap_is_cpu_place(original: Function) -> Function:
    def is_cpu_place(place: Any) -> bool:
        truth, frame = original(place), _getframe(1)
        if not truth or owner(frame) < LIBRARY or not _stands_for_gpu(place):
            return truth
        return answers.answer_for_gpu_tensor("paddle", "paddle.Tensor.place.is_cpu_place", "gpu", True, False, frame)

    return is_cpu_place
