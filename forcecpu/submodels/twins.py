"""Tensors that exist on both sides of a border. While both live, a change of one reaches the other at a crossing."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any
from weakref import ref

from ..state import State
from .backend import Backend

MOST = 256


class _Twins(State, threading.local):
    def __init__(self) -> None:
        self.alive: deque[tuple[Backend, ref[Any], ref[Any], int | None, int | None]] = deque(maxlen=MOST)

    def add(self, backend: Backend, on_gpu: Any, on_cpu: Any) -> None:
        self.alive.append((backend, ref(on_gpu), ref(on_cpu), backend.version(on_gpu), backend.version(on_cpu)))

    def update(self) -> None:
        alive = self.alive
        for _ in range(len(alive)):
            twin = backend, first, second, gpu_version, cpu_version = alive.popleft()
            if (on_gpu := first()) is None or (on_cpu := second()) is None:
                continue
            if backend.version(on_gpu) != gpu_version:
                backend.write(on_cpu, on_gpu)
            elif backend.version(on_cpu) != cpu_version:
                backend.write(on_gpu, on_cpu)
            else:
                alive.append(twin)
                continue
            self.add(backend, on_gpu, on_cpu)


twins = _Twins()
