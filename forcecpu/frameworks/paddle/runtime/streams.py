"""Streams and events. Work on a CPU is done by the time its call returns, so only the clock is left to model."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from time import perf_counter
from typing import Any

import paddle

from ....accounting import policy
from ....patching.patches import Patches
from ..core import default_place, places
from ..core.places import StandInPlace
from ..core.reporting import report
from .availability import namespaces

Function = Callable[..., Any]


class Event:
    def __init__(self, *options: Any, **named_options: Any) -> None:
        self.device = _place(None)
        self.event_base = self
        self._time: float | None = None

    def record(self, stream: Any = None) -> None:
        self._time = perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if self._time is None or end_event._time is None:
            raise RuntimeError("Both events must be recorded before calculating elapsed time.")
        return (end_event._time - self._time) * 1000


class Stream:
    cuda_stream = raw_stream = xpu_stream = 0

    def __init__(self, device: Any = None, *options: Any, **named_options: Any) -> None:
        self.device = self.place = _place(device)
        self.stream_base = self

    def record_event(self, event: Event | None = None) -> Event:
        recorded = event or paddle.device.Event()
        recorded.record(self)
        return recorded

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Stream) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass


class StreamGuard:
    def __init__(self, stream: Stream | None = None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self._previous = set_stream(self.stream or current_stream())

    def __exit__(self, *error: object) -> None:
        set_stream(self._previous)


def _place(device: Any) -> StandInPlace:
    name = f"gpu:{device}" if type(device) is int else places.name_of(device)
    return StandInPlace(name or default_place.gpu() or places.GPU)


_current: ContextVar[Stream | None] = ContextVar("forcecpu_paddle_stream", default=None)


@cache
def _default_stream() -> Stream:
    with policy.already_counted():
        return paddle.device.Stream(places.GPU)


def current_stream(device: Any = None) -> Stream:
    return _current.get() or _default_stream()


def set_stream(stream: Stream) -> Stream:
    previous = current_stream()
    _current.set(stream)
    return previous


_FUNCTIONS: dict[str, Function] = {
    "current_stream": current_stream,
    "get_stream_from_external": lambda data_ptr, device=None: Stream(device),
    "set_stream": set_stream,
    "stream": StreamGuard,
    "stream_guard": StreamGuard,
}


def install(patches: Patches) -> None:
    done = set()
    stand_ins: dict[str, Function] = {"Stream": Stream, "Event": Event, **_FUNCTIONS}
    for module in namespaces():
        for name, stand_in in stand_ins.items():
            original = getattr(module, name, None)
            if original is None or id(original) in done:
                continue
            done.add(id(original))
            api = f"{module.__name__}.{name}"
            if isinstance(original, type):
                _replace_constructor(patches, original, api, stand_in)
            else:
                patches.around(module, name, _replacing(api, stand_in))


def _replacing(api: str, stand_in: Function) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            policy.query("paddle", api, "gpu")
            return (stand_in if policy.redirecting else original)(*args, **kwargs)

        return call

    return make


def _replace_constructor(patches: Patches, real_class: Any, api: str, stand_in: Any) -> None:
    # Paddle's compiled classes cannot be half built, so their stand-ins only claim to be instances.
    compiled = type(real_class) is not type
    bases = (stand_in,) if compiled else (stand_in, real_class)
    members: dict[str, Any] = {"__class__": property(lambda self: real_class)} if compiled else {}
    members.update(__hash__=object.__hash__, __eq__=object.__eq__, __repr__=lambda self: f"<{api} on the CPU>")
    substitute: Any = type(real_class.__name__, bases, members)
    allocate = real_class.__new__

    def construct(cls: type, *args: Any, **kwargs: Any) -> Any:
        if stand_in is not StreamGuard:
            report("device", api, "gpu")
        if not policy.redirecting:
            return allocate(cls)
        instance = object.__new__(substitute)
        if compiled:
            instance.__init__(*args, **kwargs)
        return instance

    patches.set(real_class, "__new__", staticmethod(construct))
