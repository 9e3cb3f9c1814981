"""The one way to install late: patches wait for an event, so a program that never causes it does not pay for them."""

from __future__ import annotations

import os
from threading import RLock, get_ident
from typing import Any, Callable

from ..state import State
from .patches import Patches

Install = Callable[[Patches], object]

_triggers: list[Trigger] = []


class Trigger(State):
    """An event, such as a program's first request, and the steps that wait for it.

    Once `fire` has returned, in whichever thread, all of them have run. If it is interrupted, or the process forks
    meanwhile, they are all rolled back, and the next `fire` starts again.
    """

    def __new__(cls) -> Any:
        _triggers.append(self := super().__new__(cls))
        return self

    def __init__(self) -> None:
        self.fired = False
        self._waiting: dict[Install, Patches] = {}
        self._lock = RLock()
        self._firing: int | None = None

    def add(self, patches: Patches, install: Install) -> None:
        """Runs `install(patches)` as a step when the trigger fires, or now if it has. Steps run in the order added."""
        with self._lock:
            if self.fired or self._firing:
                _step(patches, install)
            else:
                patches.on_undo(lambda: self._waiting.pop(install, None))
                self._waiting[install] = patches

    def defers(self, install: Install) -> Install:
        """Decorates a module's `install`, all of which waits."""
        return lambda patches: self.add(patches, install)

    def fire(self) -> None:
        if self.fired:
            return
        with self._lock:
            if self.fired or self._firing:
                return
            try:
                self._firing = get_ident()
                if patches := next(iter(self._waiting.values()), None):
                    patches.step("what was waiting", self._run, patches, apart=True)
                self.fired = True
            finally:
                self._firing = None

    def _run(self, patches: Patches) -> None:
        for install in list(self._waiting):
            _step(patches, install)
        patches.rebind()
        # Set inside the transaction, so that no interruption can leave the patches in place and the trigger armed.
        patches.on_undo(lambda: setattr(self, "fired", False))
        self.fired = True


def _step(patches: Patches, install: Install) -> None:
    patches.step(install.__module__.split(".", 3)[-1], install, patches)


def _forget_lost_threads() -> None:
    for trigger in _triggers:
        if trigger._firing != get_ident():
            trigger._lock, trigger._firing = RLock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lost_threads)
