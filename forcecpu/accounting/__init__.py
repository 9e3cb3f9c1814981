"""Decides what becomes of each attempt, and records it. Only this file and `exit_status` load at start-up."""

from __future__ import annotations

from .. import isolation
from ..settings import SHARING
from ..state import State

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..settings import Settings
    from .logfile import LogFile

_ACTIONS = {"redirect": "redirected", "strict": "blocked", **dict.fromkeys(("audit", *SHARING), "allowed")}


class _InForce(State):
    # Not reset: it holds until the diagnosis at exit.
    quiet = False

    def __init__(self) -> None:
        self.action: str | None = None
        self.mode: str | None = None
        self.enforcing = self.strict_defaults = self.memory = False
        self.pretend = "guards"
        self.log: LogFile | None = None
        # In fallback mode, the class of the model that was last called for training.
        self.training: str | None = None
        # The (framework, device) of each explicit request that was redirected.
        self.requested: set[tuple[str, str | None]] = set()
        # By the module, file and line of each failed search for an extension: whether it has a stand-in.
        self.withheld: dict[tuple[str, str, int], Callable[[], object]] = {}

    def change(self, settings: Settings | None, log: LogFile | None = None) -> None:
        """Each field goes straight from its old value to its new one. Without `settings`, attempts pass unnoticed."""
        if self.log is not None:
            self.log.check()
        self.log, self.enforcing = log, settings is not None and settings.enforcing
        if settings is not None:
            self.pretend, self.quiet = settings.pretend, settings.quiet
            self.strict_defaults = settings.strict_defaults
        self.memory = settings is not None and settings.memory and settings.mode == "redirect"
        earlier, self.mode = self.mode, settings.mode if settings else None
        self.action = _ACTIONS.get(settings.mode) if settings else None
        if self.strict_defaults and self.mode not in ("strict", None, earlier) and not isolation.IS_CHILD:
            from . import console

            console.warning(f"strict defaults have no effect in {self.mode} mode, only in strict mode")


in_force = _InForce()
