"""The errors that a program can meet."""

from __future__ import annotations

from .. import pickling
from ..introspection import frames


class GpuAttemptError(RuntimeError):
    """Strict mode stopped an explicit request for a GPU."""

    __module__ = "forcecpu"
    __reduce__ = pickling.reduce_error


class UnsupportedOnCpuError(RuntimeError):
    """The program asked for something that has no faithful CPU equivalent."""

    __module__ = "forcecpu"
    __reduce__ = pickling.reduce_error


def unsupported(api: str, hint: str) -> UnsupportedOnCpuError:
    """The error to raise for `api`, naming the program's line and what to do instead."""
    frame = frames.call_site()
    place = f"{frames.file_name(frame)}:{frame.f_lineno}"
    return UnsupportedOnCpuError(f"{api} at {place} cannot run on a CPU under forcecpu. {hint}")
