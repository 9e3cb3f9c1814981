"""What the patches learn about a program in one activation."""

from __future__ import annotations

import threading
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from ....state import State
from ...common.streams import Selection


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.gpu_index = 0
        self.autocast_regions: list[Any] = []


class _Torch(State):
    def __init__(self) -> None:
        self.thread = _PerThread()
        self.streams = Selection()
        self.capturing: list[Any] = []
        self.intercepted: set[Any] = set()
        self.memory_fraction = 1.0
        # Until a GPU has been the default device, factories skip the look-up.
        self.default_was_gpu = False
        self.default_type_is_gpu = False
        # Each GPU's default generator, by index, and the seed of those that are still to be made.
        self.generators: dict[int, Any] = {}
        self.gpu_seed: int | None = None
        # Made before the first request, and so far as torch makes them without a GPU. A scaler maps to its device.
        self.waiting_wrappers: WeakSet[Any] = WeakSet()
        self.waiting_scalers: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


state = _Torch()
