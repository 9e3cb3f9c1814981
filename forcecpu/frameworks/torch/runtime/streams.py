"""torch's streams and events."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from ....introspection import frames
from ....patching import c_types
from ....patching.patches import Patches
from ...common import streams
from ...common.stubs import constant, first_argument, nothing
from .. import compat
from ..core import devices
from ..core.state import state
from ..core.stubs import device_stubs
from ..core.triggers import first_request, request


class _Created:
    """Reports its construction, and keeps a base written in C on the CPU."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if not frames.called_by_framework() and not kwargs.get("internal"):
            request("device", f"torch.cuda.{cls.__name__}", "cuda")
        options = {"device": "cpu"} if compat.HAS_ACCELERATOR else {}
        return super().__new__(cls, **options)


class Stream(_Created, streams.Stream, *compat.stream_bases("Stream")):  # type: ignore[misc]
    _ids = itertools.count()
    device = property(lambda self: devices.device_for[devices.gpus[self.device_index]])
    priority = stream_id = device_index = 0

    def __init__(self, device: Any = None, priority: int = 0, **kwargs: Any) -> None:
        self.priority = priority
        self.stream_id = self.cuda_stream = next(self._ids)
        self.device_index = devices.index_of(device)

    def _new_event(self) -> Event:
        return Event(internal=True)

    def is_capturing(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def __enter__(self) -> Stream:
        state.streams.enter(self)
        return self

    def __exit__(self, *error: object) -> None:
        state.streams.leave()

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream {self.stream_id} on the CPU>"


class Event(_Created, streams.Event, *compat.stream_bases("Event")):  # type: ignore[misc]
    _misuse = ValueError
    device = devices.device_for[devices.gpus[0]]
    cuda_event = 0
    wait = nothing

    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        self._timed = enable_timing

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._timed and end_event._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        return super().elapsed_time(end_event)


class StreamContext(streams.Context):
    state = state


_DEFAULT = Stream(internal=True)
NO_POINTERS = "It wraps a pointer from CUDA code; use torch.cuda.Stream() instead."


def install(patches: Patches) -> None:
    for stubs in device_stubs(patches):
        stubs.requests(
            current_stream=lambda device=None: state.streams.stream or _DEFAULT, default_stream=constant(_DEFAULT)
        )
        stubs.silently(stream=StreamContext, set_stream=_set_stream)
        stubs.unsupported(NO_POINTERS, "get_stream_from_external")


def install_hidden(patches: Patches) -> None:
    first_request.add(patches, lambda late: late.wrap(torch.Tensor, "record_stream", _record_stream))
    if compat.HAS_ACCELERATOR:
        c_types.patch_call(patches, torch.Stream, _generic(Stream))
        c_types.patch_call(patches, torch.Event, _generic(Event))


def _set_stream(stream: Any) -> None:
    state.streams.stream = stream or state.streams.stream


def _record_stream(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    if not isinstance(first_argument(args, kwargs), Stream):
        wrapped(*args, **kwargs)


def _generic(stand_in: type) -> Any:
    """`torch.Stream` and `torch.Event` mean the accelerator unless they are given another device."""

    def create(construct: Any, *args: Any, **kwargs: Any) -> Any:
        device = args[0] if args else kwargs.get("device")
        if len(args) > 1 or "stream_id" in kwargs:
            return construct(*args, **kwargs)
        options = {key: value for key, value in kwargs.items() if key != "device"}
        if devices.gpu_name(device) or (first_request.fired and not devices.is_host(device)):
            return stand_in(**options)
        return construct("cpu" if device is None else device, **options)

    return create
