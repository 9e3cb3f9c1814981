"""Streams and events. A CPU operator has finished when it returns, so only the clock is left to model."""

from __future__ import annotations

import threading
import time
from typing import Any

from .stubs import nothing


class _Finished:
    synchronize = nothing

    def query(self) -> bool:
        return True


class Event(_Finished):
    _misuse: type[Exception] = RuntimeError
    _recorded_at: float | None = None

    def record(self, stream: Any = None) -> None:
        self._recorded_at = time.perf_counter()

    def elapsed_time(self, end_event: Any) -> float:
        """In milliseconds."""
        if self._recorded_at is None or end_event._recorded_at is None:
            raise self._misuse("Both events must be recorded before calculating elapsed time.")
        return (end_event._recorded_at - self._recorded_at) * 1000


class Stream(_Finished):
    _new_event: Any
    cuda_stream = 0
    wait_event = wait_stream = nothing

    def record_event(self, event: Any = None) -> Any:
        event = event or self._new_event()
        event.record(self)
        return event


class Selection(threading.local):
    """The stream that this thread has chosen, or None for the default one."""

    def __init__(self) -> None:
        self.stream: Any = None
        self._outer: list[Any] = []

    def enter(self, stream: Any) -> None:
        self._outer.append(self.stream)
        self.stream = stream or self.stream

    def leave(self) -> None:
        self.stream = self._outer.pop() if self._outer else None


class Context:
    """`with` this, a stream is the thread's choice. A subclass says whose, in `state`."""

    state: Any

    def __init__(self, stream: Any = None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self.state.streams.enter(self.stream)

    def __exit__(self, *error: object) -> None:
        self.state.streams.leave()
