"""What the patches learn about a program in one activation, and the events for which they wait."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from ....patching.trigger import Trigger
from ....state import State
from ...common.streams import Selection

first_request = Trigger()
"""The program has asked for the GPU. Until it has, it keeps the CPU's answers to the last bit."""
before_operators = Trigger()
"""Fired by each of the other two, for late patches that have to lie beneath the wrapper of all operators."""
wrap_all_operators = Trigger()
"""A tensor is off the default device, or an operator needs a filter."""


class _Paddle(State):
    def __init__(self) -> None:
        self.imported_hidden = False
        # Whether Paddle saw a GPU before we could hide it, so that some tensors may really be there.
        self.found_gpu = False
        # The GPU that the program last asked for. None while it has only taken one by default.
        self.last_asked: str | None = None
        # The default place, as long as a tensor that is made there needs no bookkeeping.
        self.plain_place: Any = self
        # If tensors were made before they were known to be the GPU's: by id, the others, which the log has seen.
        self.logged: WeakValueDictionary[int, Any] | None = None
        self.default_is_reported = False
        self.filters: tuple[Any, ...] = ()
        self.filter_by_stage: list[Any] = [None] * 4
        self.is_autocast_on: Callable[[], bool] = bool
        self.streams = Selection()
        self.default_stream: Any = None
        self.recording: Any = None
        self.flags: dict[str, Any] = {}
        # The shapes and placements of the GPU's tensors that were offered through DLPack, by the capsule's id.
        self.exported: dict[int, tuple[list[int], int]] = {}
        # The sizes of the batches that wait for an executor. A loader holds only so many.
        self.read_ahead: deque[int] = deque(maxlen=1024)
        self.left_eager: WeakSet[Any] = WeakSet()
        self.awaiting_backward: WeakSet[Any] = WeakSet()
        self.backward_depth = 0
        self.master_gradients: dict[int, tuple[Any, Any]] = {}


state = _Paddle()
