"""The end of a process: the summary, and strict mode's exit status."""

from __future__ import annotations

import _codecs
import atexit
import os
import sys

from .. import isolation
from . import in_force

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

callbacks: list[Callable[[], None]] = []
"""Run once at exit. The first prints the summary."""
blocked: list[str] = []

_requested_status: object = None


def note_status(status: object) -> None:
    """Remembers the status that the program chose, which an exit hook cannot see."""
    global _requested_status
    _requested_status = status


def as_c_int(status: int) -> int:
    """Windows reports a status such as 0xC0000005 unsigned, and Python exits only with a signed one."""
    return (status + 2**31) % 2**32 - 2**31


def take_blocked() -> str | None:
    """The first request blocked since the last call. Whoever takes it answers for the failure."""
    first = blocked[0] if blocked else None
    blocked.clear()
    return first


def finish() -> bool:
    """Says the last words of this process, and whether it has to fail."""
    while callbacks:
        callbacks.pop(0)()
    if (first := take_blocked()) is None:
        return False
    if not hasattr(sys, "last_value") and not _program_failed():
        from . import console

        console.error(f"failing although the program caught the error: {first}")
    return True


def give_hint(error: BaseException) -> None:
    """Says what to do about the error that a program died of, if it is one that we can help with."""
    if in_force.mode is None or in_force.quiet or not isinstance(error, Exception):
        return
    try:
        with isolation.View():
            from . import console, hints
        if hint := hints.for_error(error):
            console.info(f"hint: {hint}")
    except Exception:
        # The program's own error has been shown, and a second one would bury it.
        return


def _reached_the_top(error: BaseException) -> bool:
    """pytest and interactive shells leave errors in `sys.last_value` too, and go on."""
    trace = getattr(error, "__traceback__", None)
    if trace is None or hasattr(sys, "ps1"):
        return False
    return trace.tb_frame.f_globals.get("__name__") in ("__main__", "runpy")


def _program_failed() -> bool:
    if isinstance(_requested_status, int):
        # A POSIX parent sees only the lowest byte, and one on Windows the lowest four.
        return bool(_requested_status % (2**8 if os.name == "posix" else 2**32))
    return _requested_status is not None


def _at_exit() -> None:
    # The interpreter leaves here the exception that it has just shown, whichever excepthook showed it.
    if (error := getattr(sys, "last_value", None)) is not None and _reached_the_top(error):
        give_hint(error)
    if finish() and not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _exit_last(_requested_status if isinstance(_requested_status, int) and _program_failed() else 1)


def _exit_last(status: int) -> None:
    """Overrides the exit status, once Python has flushed and closed the program's files."""
    try:
        ctypes = isolation.load("ctypes")
        libc = ctypes.CDLL(None)
        register = getattr(libc, "__cxa_atexit")
        register(libc._exit, ctypes.c_void_p(status), None)
        register(libc.fflush, None, None)
    except (ImportError, OSError, AttributeError, TypeError):
        # Windows' exit hooks take no argument. Python drops its codecs' error handlers after the last module.
        _codecs.register_error("forcecpu's exit", _ExitWhenDropped(as_c_int(status)))


class _ExitWhenDropped:
    def __init__(self, status: int) -> None:
        self._status = status

    def __call__(self, error: UnicodeError) -> NoReturn:
        raise error

    # By then the modules' globals are gone.
    def __del__(self, exit_now: Callable[[int], object] = os._exit) -> None:
        exit_now(self._status)


atexit.register(_at_exit)
