"""Streams and events. A CPU operator has finished when it returns, so there is nothing to wait for."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from typing import Any

import torch

from ....accounting import policy
from ....introspection import frames
from ....patching import c_types
from ....patching.patches import Patches
from ..core import devices, first_request, overrides, stubs


def _bases(name: str) -> tuple[type, ...]:
    """What this version expects a stream or an event to derive from."""
    abstract = getattr(sys.modules.get("torch._streambase"), f"_{name}Base", None)
    if hasattr(torch, "accelerator"):
        return (getattr(torch, name),)
    return (abstract,) if isinstance(abstract, type) else ()


class _Created:
    """Reports its construction, and keeps a base written in C on the CPU."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if not frames.called_by_framework() and not kwargs.get("internal"):
            first_request.request("device", f"torch.cuda.{cls.__name__}", "cuda")
        options = {"device": "cpu"} if hasattr(torch, "accelerator") else {}
        return super().__new__(cls, **options)


class Stream(_Created, *_bases("Stream")):  # type: ignore[misc]
    _ids = itertools.count()
    device = devices.ANY_GPU
    priority = cuda_stream = stream_id = device_index = 0

    def __init__(self, device: Any = None, priority: int = 0, **kwargs: Any) -> None:
        self.priority = priority
        self.stream_id = self.cuda_stream = next(self._ids)
        self.device_index = devices.index_of(device)

    def wait_event(self, event: Any) -> None: ...

    def wait_stream(self, stream: Any) -> None: ...

    def synchronize(self) -> None: ...

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    def record_event(self, event: Any = None) -> Any:
        event = event or Event(internal=True)
        event.record(self)
        return event

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def __enter__(self) -> Stream:
        _current.outer.append(_current.stream)
        _current.stream = self
        return self

    def __exit__(self, *error: object) -> None:
        _current.stream = _current.outer.pop()

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream {self.stream_id} on the CPU>"


class Event(_Created, *_bases("Event")):  # type: ignore[misc]
    device = devices.ANY_GPU
    cuda_event = 0

    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        self._timed = enable_timing
        self._recorded_at: float | None = None

    def record(self, stream: Any = None) -> None:
        self._recorded_at = time.perf_counter()

    def wait(self, stream: Any = None) -> None: ...

    def synchronize(self) -> None: ...

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._timed and end_event._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._recorded_at is None or end_event._recorded_at is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._recorded_at - self._recorded_at) * 1000


class StreamContext:
    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        _current.outer.append(_current.stream)
        _current.stream = self.stream or _current.stream

    def __exit__(self, *error: object) -> None:
        _current.stream = _current.outer.pop()


_DEFAULT = Stream(internal=True)


class _Current(threading.local):
    def __init__(self) -> None:
        self.stream = _DEFAULT
        self.outer: list[Any] = []


_current = _Current()


def install(patches: Patches) -> None:
    hint = "It wraps a pointer from CUDA code; use torch.cuda.Stream() instead."
    for module in stubs.device_modules():
        stubs.requests(
            patches,
            module,
            current_stream=lambda device=None: _current.stream,
            default_stream=stubs.constant(_DEFAULT),
        )
        stubs.chores(patches, module, stream=StreamContext, set_stream=_set_stream)
        stubs.refusals(patches, module, hint, "get_stream_from_external")
        for stand_in in (Stream, Event):
            stubs.replace_class(patches, module, stand_in)
    if policy.redirecting:
        patches.set(torch.cuda, "StreamContext", StreamContext)
        stubs.refuse_class(patches, torch.cuda, "ExternalStream", hint)
        first_request.on_first_use(lambda: overrides.patch_method(patches, "record_stream", _wrap_record_stream))
        if hasattr(torch, "accelerator"):
            c_types.patch_call(patches, torch.Stream, _generic(Stream))
            c_types.patch_call(patches, torch.Event, _generic(Event))


def _set_stream(stream: Any) -> None:
    _current.stream = stream or _current.stream


def _wrap_record_stream(original: Any) -> Any:
    def record_stream(self: Any, s: Any) -> None:
        if not isinstance(s, Stream):
            original(self, s)

    return record_stream


def _generic(stand_in: type) -> Any:
    """`torch.Stream` and `torch.Event` mean the accelerator unless they are given another device."""

    def create(construct: Any, *args: Any, **kwargs: Any) -> Any:
        device = args[0] if args else kwargs.get("device")
        if len(args) > 1 or "stream_id" in kwargs:
            return construct(*args, **kwargs)
        options = {key: value for key, value in kwargs.items() if key != "device"}
        if devices.gpu_name(device) or (first_request.in_use and not devices.is_host(device)):
            return stand_in(**options)
        return construct("cpu" if device is None else device, **options)

    return create
