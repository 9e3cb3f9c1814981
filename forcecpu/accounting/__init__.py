"""Decides what becomes of each attempt, and records it. Only this file and `exit_status` load at start-up."""

from __future__ import annotations

from ..state import State

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..settings import Settings
    from .logfile import LogFile

_ACTIONS = {"redirect": "redirected", "strict": "blocked", "audit": "allowed"}


class _InForce(State):
    # Not reset: it holds until the table at exit.
    quiet = False

    def __init__(self) -> None:
        self.action: str | None = None
        self.enforcing = False
        self.pretend = "guards"
        self.log: LogFile | None = None
        # The (framework, device) of each explicit request that was redirected.
        self.requested: set[tuple[str, str | None]] = set()

    def change(self, settings: Settings | None, log: LogFile | None = None) -> None:
        """Each field goes straight from its old value to its new one. Without `settings`, attempts pass unnoticed."""
        if self.log is not None:
            self.log.check()
        self.log, self.enforcing = log, settings is not None and settings.enforcing
        if settings is not None:
            self.pretend, self.quiet = settings.pretend, settings.quiet
        self.action = _ACTIONS.get(settings.mode) if settings else None


in_force = _InForce()
