"""Lines on stderr."""

from __future__ import annotations

import os
import sys

from ..introspection import frames
from . import in_force, sinks
from .text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_logger: Any = None
_load_started = False


def info(*lines: str) -> None:
    _emit("INFO", lines)


def warning(*lines: str) -> None:
    _emit("WARNING", lines)


def error(*lines: str) -> None:
    """Shown even with --quiet."""
    _emit("ERROR", lines)


def fatal(line: str) -> None:
    """The one line of a process that is about to stop, which is not worth loading loguru for."""
    _write(f"forcecpu: {printable(line)}\n")


def _emit(level: str, lines: tuple[str, ...]) -> None:
    global _load_started, _logger
    # Before loguru is loaded, so that a quiet run does not pay for it.
    if in_force.quiet and level != "ERROR":
        return
    message = "\nforcecpu: ".join(map(printable, lines))
    try:
        # No lock: a thread that arrives during the load, or a child forked during it, writes directly.
        if not _load_started:
            _load_started = True
            logger = sinks.private_logger("_forcecpu_loguru")
            # Every option is spelled out, because LOGURU_* variables are meant for the script's logger.
            options = dict.fromkeys(("colorize", "serialize", "enqueue", "catch"), False)
            logger.add(_write, format="forcecpu: {message}", level=0, filter=None, **options)
            _logger = logger
        if _logger is not None:
            _logger.log(level, message)
            return
    except Exception as error:
        if frames.is_interruption(error):
            raise
        _logger = None
    _write(f"forcecpu: {message}\n")


def _write(text: str) -> None:
    try:
        stream = sys.stderr
        if stream is None or stream is sys.stdout:
            stream = sys.__stderr__
        is_original = stream is sys.__stderr__
        if stream is None or stream.closed:
            return
        encoding = getattr(stream, "encoding", None) or "utf-8"
        data = text.encode(encoding, "backslashreplace")
        # Windows' console takes text, and would read bytes in another code page.
        if is_original and (os.name == "posix" or not stream.isatty()):
            # Only a file that the program opened after closing its stderr is not inheritable here.
            if not os.get_inheritable(stream.fileno()):
                return
            # Bytes left in the buffer of a broken stream would turn the exit status into 120.
            stream.flush()
            os.write(stream.fileno(), data.replace(b"\n", os.linesep.encode()))
        else:
            stream.write(data.decode(encoding))
            stream.flush()
    except Exception:
        # There is nowhere left to report to, and the program must go on.
        return
