"""Questions about the GPU: whether there is one, what it is, and how much of its memory is in use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import filterfalse
from sys import _getframe
from typing import Any

import paddle

from ....introspection.frames import FRAMEWORK, called_by_framework, owners
from ....patching.patches import Patches
from ....queries import answers
from ...common import host
from ...common.stubs import Function, constant, first_argument, nothing
from .. import compat
from ..compat import core, untranslated
from ..core import default_place, placement, places
from ..core.stubs import Stubs
from . import memory


def _properties() -> host.Properties:
    return host.Properties(multi_processor_count=host.allowed_cores(), is_integrated=0)


def _any_device(names: str, answer: Callable[[], Any]) -> dict[str, Function]:
    return dict.fromkeys(names.split(), lambda *args, **kwargs: answer())


_ANSWERS = {
    **_any_device("get_device_properties", _properties),
    **memory.ANSWERS,
    **_any_device("memory_total", host.total_memory),
    **_any_device("mem_get_info", host.free_and_total_memory),
    **dict.fromkeys(("set_debug_level", "empty_cache", "ipc_collect", "synchronize"), nothing),
    "get_device_name": constant(host.NAME),
    "get_device_capability": constant(host.CAPABILITY),
    "vmm_compact": constant(0),
}
_CORE_ANSWERS = {
    "get_cuda_current_device_id": lambda: max(placement.current, 0),
    **_any_device("gpu_memory_available", host.free_memory),
}
_ABSENT_FROM_CPU_BUILDS = ("empty_cache", "memory_allocated", "memory_reserved")
_COUNT = f"{compat.BASE}.core.get_cuda_device_count"


def namespaces() -> list[Any]:
    """The modules that hold the functions of a device."""
    return list(filter(None, (compat.device_cuda, compat.device_xpu, paddle.device, compat.cuda)))


def install(patches: Patches) -> None:
    for module in namespaces():
        kind = "xpu" if module is compat.device_xpu else "gpu"
        stubs = Stubs(patches, module, kind)
        stubs.queries(**_ANSWERS)
        count = partial(_ask, answers.count, f"{module.__name__}.device_count", kind)
        patches.wrap(module, "device_count", count, optional=True, rebind=stubs.rebinds("query", "device_count"))
        for name in ("is_available", "is_initialized"):
            available = partial(_ask, answers.available, f"{module.__name__}.{name}", kind)
            patches.wrap(module, name, available, optional=True)
    for name, kind in (("cuda", "gpu"), ("xpu", "xpu"), ("ipu", "ipu"), ("mlu", "mlu"), ("npu", "npu")):
        function = f"is_compiled_with_{name}"
        patches.around(paddle.device, function, _asking_build(f"paddle.{function}", kind), optional=True)
    patches.around(core, "is_compiled_with_cuda", _asking_build("paddle.is_compiled_with_cuda", "gpu"), rebind=False)
    patches.wrap(paddle.device, "is_compiled_with_custom_device", _ask_plugin, optional=True)
    patches.wrap(core, "get_cuda_device_count", partial(_ask, answers.count, _COUNT, "gpu"), optional=True)
    Stubs(patches, core, "gpu", f"{compat.BASE}.core").queries(**_CORE_ANSWERS)
    for name in ("is_float16_supported", "is_bfloat16_supported"):
        patches.redirect(paddle.amp, name, _supports_half, optional=True)
    patches.redirect(paddle.device, "is_bf16_supported", _supports_half, optional=True)
    patches.redirect(paddle.device, "get_cudnn_version", _cudnn_version)
    for name in ("get_available_device", "get_all_device_type"):
        patches.redirect(paddle.device, name, _without_accelerators, optional=True)


def install_hidden(patches: Patches) -> None:
    promised = {name: _ANSWERS[name] for name in _ABSENT_FROM_CPU_BUILDS if name in paddle.device.__all__}
    Stubs(patches, paddle.device, "gpu").provide(**promised)
    Stubs(patches, core, "gpu", f"{compat.BASE}.core").provide(**_CORE_ANSWERS)
    if not compat.CAN_COUNT_GPUS:
        patches.set(core, "get_cuda_device_count", lambda: untranslated(answers.count, "paddle", _COUNT, "gpu", int))


def _without_accelerators(wrapped: Any, *call: Any) -> list[str]:
    return list(filterfalse(places.name_of, wrapped()))


def _ask(answer: Function, api: str, device: str, wrapped: Any, *call: Any) -> Any:
    return default_place.heeding(untranslated(answer, "paddle", api, device, wrapped))


def _asking_build(api: str, device: str) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        truth = original()

        def is_compiled() -> bool:
            # Paddle asks this on its way to many operators.
            if owners.get(_getframe(1).f_code.co_filename) == FRAMEWORK:
                return truth
            return default_place.heeding(untranslated(answers.available, "paddle", api, device, original, truth))

        return is_compiled

    return make


def _ask_plugin(wrapped: Any, _: None, args: Any, kwargs: Any) -> bool:
    truth, kind = wrapped(*args, **kwargs), first_argument(args, kwargs)
    return untranslated(
        answers.available, "paddle", "paddle.is_compiled_with_custom_device", kind, lambda: truth, truth
    )


def _supports_half(wrapped: Any, _: None, args: Any, kwargs: Any) -> bool:
    if not called_by_framework():
        asked = any(map(places.name_of, (*args, *kwargs.values())))
        if (
            asked
            or default_place.gpu()
            or untranslated(answers.pretend_if_required, "paddle", "paddle.amp", "gpu", False, True)
        ):
            return True
    return wrapped(*args, **kwargs)


def _cudnn_version(wrapped: Any, *call: Any) -> int | None:
    try:
        return wrapped()
    except RuntimeError:
        # A GPU build raises if cuDNN is not installed, which nothing here needs.
        return None
