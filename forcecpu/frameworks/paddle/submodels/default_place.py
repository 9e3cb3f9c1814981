"""Inside a sub-model, the default place and every GPU's place are the CPU, in that thread alone.

Paddle has one default for the process, so its getter answers by thread. Only the tracer's copy has to be shared.
"""

from __future__ import annotations

import threading
from functools import lru_cache
from typing import Any

import paddle

from ....accounting import policy
from ....patching.patches import Patches
from ....submodels import border
from ...common.stubs import Function
from .. import compat
from ..compat import framework
from ..core import places
from ..core.places import StandInPlace


class _Thread(threading.local):
    serves_sub_model = False
    """A loader's thread, to which a sub-model has handed its default place."""


_thread = _Thread()
_lock = threading.Lock()
_inside: list[None] = []
_CPU = places.CPUPlace()


def enter() -> None:
    with _lock:
        _inside.append(None)
        _tell_tracer(_CPU)


def leave(token: None) -> None:
    with _lock:
        _inside.pop()
        if not _inside:
            _tell_tracer(compat.stored_default_place())


def _tell_tracer(place: Any) -> None:
    if (tracer := compat.tracer()) is not None:
        tracer._expected_place = place


@lru_cache(maxsize=None)
def _stand_in(name: str) -> StandInPlace:
    """It has allocations logged as the GPU's. Its constructor would also have it pass for a GPU's place."""
    place = StandInPlace.__new__(StandInPlace)
    places.CPUPlace.__init__(place)
    place.name, place.denied = name, None
    return place


def on_cpu(place: Any) -> Any:
    """What takes the place of `place` in this thread."""
    scope = border.current()
    if scope is None and not _thread.serves_sub_model:
        return place
    name = place.name if type(place) is StandInPlace else places.real_name_of(place)
    if name is None or places.is_pinned(name):
        return place
    if scope is not None:
        scope.gpu = name
    return _stand_in(name)


def install(patches: Patches) -> None:
    compat.default_place()
    for owner, name in ((framework, compat.DEFAULT_PLACE), (framework, "_get_paddle_place")):
        patches.around(owner, name, _giving_cpu, stacks=True)
    patches.around(paddle.device, "_convert_to_place", _giving_cpu, stacks=True)
    patches.set(compat, "default_place", getattr(framework, compat.DEFAULT_PLACE))
    patches.around(framework, "_set_expected_place", _setting)
    patches.around(framework, "_set_dygraph_tracer_expected_place", _telling_tracer, stacks=True)


def _giving_cpu(original: Function) -> Function:
    return lambda *args, **kwargs: on_cpu(original(*args, **kwargs))


def _setting(original: Function) -> Function:
    def set_expected_place(place: Any) -> None:
        if type(place) is not StandInPlace:
            return original(place)
        if border.current() is not None:
            return original(_real(place))
        _thread.serves_sub_model = threading.current_thread() is not threading.main_thread()
        return None

    return set_expected_place


def _telling_tracer(original: Function) -> Function:
    def set_tracer_place(place: Any) -> None:
        # A guard has stored the place that it was given, for every thread to see.
        if type(place) is StandInPlace:
            place = compat.store_default_place(_real(place))
        original(_CPU if _inside else place)

    return set_tracer_place


def _real(place: StandInPlace) -> Any:
    return real_place(place.name)


@lru_cache(maxsize=None)
def real_place(name: str) -> Any:
    cls = places.class_of(name)
    kind = (name.partition(":")[0],) if cls.__name__ == "CustomPlace" else ()
    with policy.already_counted():
        return cls(*kind, places.placement_named(name))
