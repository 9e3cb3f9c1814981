"""Places: each accelerator's place becomes a CPU place that remembers what was asked for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import lru_cache, partial
from inspect import unwrap
from typing import Any

import paddle

from ....accounting import policy
from ....introspection.frames import LIBRARY, called_by_framework, caller, owner
from ....patching.patches import Patches
from ....patching.trigger import Trigger
from .. import compat
from ..compat import core, framework
from . import placement
from .placement import HOST, PINNED
from .reporting import report
from .state import wrap_all_operators

GPU = "gpu:0"
CPUPlace = core.CPUPlace

_CLASSES = {
    "CUDAPlace": "gpu",
    "XPUPlace": "xpu",
    "IPUPlace": "ipu",
    "MLUPlace": "mlu",
    "NPUPlace": "npu",
    "CustomPlace": "custom",
    "CUDAPinnedPlace": "gpu_pinned",
    "XPUPinnedPlace": "xpu_pinned",
}
_KINDS = "gpu cuda dcu xpu npu mlu ipu mps gcu sdaa intel_gpu intel_hpu metax_gpu iluvatar_gpu biren_gpu".split()
_NAME = re.compile(rf"({'|'.join(_KINDS + list(compat.custom_device_types()))})(:\d+)?|[gx]pu_pinned", re.I)
CLASSES = [getattr(core, name) for name in _CLASSES if hasattr(core, name)]
DEVICE_NOTE = "_stands_for"
_is_cpu_place = unwrap(core.Place.is_cpu_place)

first_stand_in = Trigger()
kind_in_use = "gpu"
"""The kind of accelerator that the program last asked for. A machine has only one, so placements are mere indices."""


class StandInPlace(core.CPUPlace):
    """To Paddle this is the CPU, so its own guards, executors and loaders carry our choice about for us."""

    def __init__(self, name: str = GPU) -> None:
        super().__init__()
        self.name = name
        # The last isinstance() that was told no, and about which of the two classes.
        self.denied: Any = None
        first_stand_in.fire()

    def get_device_id(self) -> int:
        return max(placement_named(self.name), 0)

    _get_device_id = gpu_device_id = get_device_id

    def get_device_type(self) -> str:
        return self.name.partition(":")[0]


class OffDefaultPlace(core.Place):
    """`tensor.place` for a tensor that is not on the default device, so that `x.to(y.place)` finds the right one."""

    def __init__(self, where: int) -> None:
        super().__init__()
        self.set_place(CPUPlace())
        self.placement = where


# These convert to themselves. Taking the short cut pays for the wrappers on the same path.
_SETTLED = frozenset((CPUPlace, StandInPlace, type(None)))


def name_of(place: Any) -> str | None:
    """The accelerator that a place or a string asks for, or None for the host and for anything else."""
    kind = type(place)
    if kind is CPUPlace or place is None:
        return None
    if kind is StandInPlace:
        return place.name
    if isinstance(place, str):
        return str(place) if _NAME.fullmatch(place) else getattr(place, DEVICE_NOTE, None)
    if is_borrowed(place) and _is_cpu_place(place):
        return name_for(getattr(place, "placement", placement.default))
    return real_name_of(place)


def real_name_of(place: Any) -> str | None:
    """The name of a place that really is an accelerator's."""
    if type(place).__name__ in _CLASSES or (is_borrowed(place) and place._type() and not _is_cpu_place(place)):
        return compat.place_name(place)
    return None


def is_borrowed(place: Any) -> bool:
    """Whether this is some tensor's own place, and thus no request in itself."""
    return type(place) in (core.Place, OffDefaultPlace)


def name_for(where: int) -> str | None:
    return f"{kind_in_use}:{where}" if where >= 0 else "gpu_pinned" if where == PINNED else None


@lru_cache(maxsize=256)
def placement_named(name: str | None) -> int:
    if name is None or is_pinned(name):
        return HOST if name is None else PINNED
    # A launcher tells each rank which GPU a bare "gpu" means.
    index = name.partition(":")[2] or os.environ.get("FLAGS_selected_gpus", "").partition(",")[0]
    return int(index) if index.isdecimal() else 0


def placement_of(place: Any) -> int:
    """Where a tensor lands that is made on `place`."""
    if is_borrowed(place):
        return getattr(place, "placement", placement.default)
    return placement.current if place is compat.stored_default_place() else placement_named(name_of(place))


def full_name(name: str) -> str:
    """As Paddle would spell it."""
    kind = name.lower().partition(":")[0]
    return kind if is_pinned(kind) else f"{'gpu' if kind in ('cuda', 'dcu') else kind}:{placement_named(name)}"


def class_of(name: str) -> type:
    kind = full_name(name).partition(":")[0]
    return next(
        (cls for cls in CLASSES if _CLASSES[cls.__name__] == kind), getattr(core, "CustomPlace", core.CUDAPlace)
    )


def is_pinned(name: str) -> bool:
    return name.endswith("_pinned")


def is_gpu(name: str | None) -> bool:
    return name is not None and not is_pinned(name)


def install(patches: Patches) -> None:
    for class_name, kind in _CLASSES.items():
        if hasattr(core, class_name):
            patches.wrap(getattr(core, class_name), "__new__", partial(_new_place, f"paddle.{class_name}", kind))
    patches.around(framework, "_get_paddle_place", _converting)
    patches.around(paddle.device, "_convert_to_place", _converting)
    for function, kind in (("cuda_places", "gpu"), ("xpu_places", "xpu"), ("npu_places", "npu"), ("mlu_places", "mlu")):
        patches.wrap(framework, function, partial(_list_places, kind), optional=True)
    patches.wrap(framework, "cuda_pinned_places", _pinned_places, optional=True)


def _new_place(api: str, kind: str, wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    # Paddle 2.6 exits the process from these constructors, so the swap has to happen in __new__.
    cls, values = args[0], [*args[1:], *kwargs.values()]
    name = next((value for value in values if isinstance(value, str)), kind)
    name += "".join(f":{max(value, 0)}" for value in values if isinstance(value, int))
    if called_by_framework():
        return StandInPlace(name) if policy.on_cpu() else wrapped(cls)
    # PaddleNLP names the pinned place as it is imported. That takes nothing, and its users could not prevent it.
    is_idle = is_pinned(name) and owner(caller()) == LIBRARY
    if not (policy.on_cpu() if is_idle else report("device", api, name, explicit=is_gpu(name))):
        return wrapped(cls)
    # The place may go straight to a compiled function.
    wrap_all_operators.fire()
    return StandInPlace(name)


def _converting(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def convert(place: Any) -> Any:
        if type(place) in _SETTLED:
            return place
        if type(place) is str and place == "cpu":
            return CPUPlace()
        name = name_of(place) if isinstance(place, str) else real_name_of(place)
        return StandInPlace(name) if name is not None and policy.on_cpu() else original(place)

    return convert


def _list_places(kind: str, wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    if not policy.request("device", "paddle", f"paddle.static.{wrapped.__name__}", kind):
        return wrapped(*args, **kwargs)
    ids = args[0] if args else kwargs.get("device_ids")
    return [StandInPlace(f"{kind}:{index}") for index in (ids if isinstance(ids, (list, tuple)) else [ids or 0])]


def _pinned_places(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    if not policy.request("device", "paddle", f"{compat.BASE}.cuda_pinned_places", "gpu_pinned"):
        return wrapped(*args, **kwargs)
    count = args[0] if args else kwargs.get("device_count")
    return [StandInPlace("gpu_pinned")] * (1 if count is None else count)
