"""The bytes that each GPU would hold, and the most that it ever did."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

from . import origins


class Gpu:
    __slots__ = ("fused_peak", "located_at", "name", "peak", "place", "scores", "used")

    def __init__(self, name: str) -> None:
        self.name = name
        self.used = self.peak = 0
        # The part of `used` that fused attention would not need, and the peak without it. 0 until attention runs.
        self.scores = self.fused_peak = 0
        self.place, self.located_at = origins.NOWHERE, 0


class _Thread(threading.local):
    high = 0
    """The most that all GPUs have held since the innermost call of a model began."""
    depth = 0
    is_paused = False
    outermost_call: object = None


class Meter:
    def __init__(self) -> None:
        self.gpus: dict[str, Gpu] = {}
        self.used = 0
        self.thread = _Thread()

    def gpu(self, name: str) -> Gpu:
        return self.gpus.get(name) or self.gpus.setdefault(name, Gpu(name))

    def note(self, gpu: Gpu, briefly: int = 0) -> None:
        """Takes a reading. `briefly` is what an operator held on top, and has freed again."""
        thread = self.thread
        if thread.is_paused:
            return
        if self.used + briefly > thread.high:
            thread.high = self.used + briefly
        if gpu.fused_peak and gpu.used - gpu.scores > gpu.fused_peak:
            gpu.fused_peak = gpu.used - gpu.scores
        if gpu.used + briefly > gpu.peak:
            gpu.peak = gpu.used + briefly
            # Finding the line takes longer than an operator does.
            if gpu.peak > 1.005 * gpu.located_at:
                gpu.place, gpu.located_at = origins.place_of(sys._getframe()), gpu.peak

    @contextlib.contextmanager
    def in_one_step(self) -> Iterator[None]:
        """Takes no reading until the end of the block."""
        outer, self.thread.is_paused = self.thread.is_paused, True
        try:
            yield
        finally:
            self.thread.is_paused = outer
            for gpu in list(self.gpus.values()):
                self.note(gpu)

    def forget_peaks(self) -> None:
        for gpu in self.gpus.values():
            gpu.peak = gpu.fused_peak = gpu.located_at = 0
