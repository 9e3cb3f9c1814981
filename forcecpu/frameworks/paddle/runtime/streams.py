"""Paddle's streams and events."""

from __future__ import annotations

from typing import Any

from ....accounting import policy
from ....patching.patches import Patches
from ...common import streams
from ...common.stubs import Function
from .. import compat
from ..core import default_place, places
from ..core.places import StandInPlace
from ..core.reporting import report
from ..core.state import state
from ..core.stubs import Stubs
from .availability import namespaces


class Event(streams.Event):
    def __init__(self, *options: Any, **named_options: Any) -> None:
        self.device = _place(None)
        self.event_base = self


class Stream(streams.Stream):
    raw_stream = xpu_stream = 0

    def __init__(self, device: Any = None, *options: Any, **named_options: Any) -> None:
        self.device = self.place = _place(device)
        self.stream_base = self

    def _new_event(self) -> Any:
        return compat.streams.Event()


class StreamGuard(streams.Context):
    state = state


def _place(device: Any) -> StandInPlace:
    name = f"gpu:{device}" if type(device) is int else places.name_of(device)
    return StandInPlace(name or default_place.gpu() or places.GPU)


def _current_stream(device: Any = None) -> Any:
    if state.default_stream is None:
        with policy.already_counted():
            state.default_stream = compat.streams.Stream(places.GPU)
    return state.streams.stream or state.default_stream


def _set_stream(stream: Stream) -> Any:
    previous, state.streams.stream = _current_stream(), stream
    return previous


_STAND_INS: dict[str, Function] = {
    "Stream": Stream,
    "Event": Event,
    "current_stream": _current_stream,
    "get_stream_from_external": lambda data_ptr, device=None: Stream(device),
    "set_stream": _set_stream,
    **dict.fromkeys(("stream", "stream_guard"), StreamGuard),
}


def install(patches: Patches) -> None:
    done = set()
    for module in namespaces():
        stubs = Stubs(patches, module, "gpu")
        for name, stand_in in _STAND_INS.items():
            original = getattr(module, name, None)
            if original is None or id(original) in done:
                continue
            done.add(id(original))
            if isinstance(original, type):
                _replace_constructor(patches, original, f"{module.__name__}.{name}", stand_in)
            else:
                patches.wrap(module, name, stubs.wrapper("query", name, stand_in))


def _replace_constructor(patches: Patches, real_class: Any, api: str, stand_in: Any) -> None:
    # Paddle's compiled classes cannot be half built, so their stand-ins only claim to be instances.
    compiled = type(real_class) is not type
    bases = (stand_in,) if compiled else (stand_in, real_class)
    members: dict[str, Any] = {"__class__": property(lambda self: real_class)} if compiled else {}
    members.update(__hash__=object.__hash__, __eq__=object.__eq__, __repr__=lambda self: f"<{api} on the CPU>")
    substitute: Any = type(real_class.__name__, bases, {**members, "__module__": real_class.__module__})

    def construct(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
        if not (policy.on_cpu() if stand_in is StreamGuard else report("device", api, "gpu")):
            return wrapped(args[0])
        instance = object.__new__(substitute)
        if compiled:
            instance.__init__(*args[1:], **kwargs)
        return instance

    patches.wrap(real_class, "__new__", construct)
