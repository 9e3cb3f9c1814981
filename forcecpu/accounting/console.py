"""Lines on stderr, through a private copy of loguru: the global logger belongs to the script."""

from __future__ import annotations

import os
import sys

from .. import isolation
from .text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

quiet = False

_PRIVATE_NAME = "_forcecpu_loguru"
_logger: Any = None
_load_started = False


def info(*lines: str) -> None:
    if not quiet:
        _emit("INFO", lines)


def warning(*lines: str) -> None:
    if not quiet:
        _emit("WARNING", lines)


def error(*lines: str) -> None:
    """Shown even with --quiet."""
    _emit("ERROR", lines)


def fatal(line: str) -> None:
    """The one line of a process that is about to stop, which is not worth loading loguru for."""
    _write(f"forcecpu: {printable(line)}\n")


def _emit(level: str, lines: tuple[str, ...]) -> None:
    global _load_started, _logger
    message = "\n".join(f"forcecpu: {printable(line)}" for line in lines)
    try:
        # No lock: a thread that arrives during the load, or a child forked during it, writes directly.
        if not _load_started:
            _load_started = True
            _logger = _load_logger()
        if _logger is not None:
            _logger.log(level, message)
            return
    except Exception:
        _logger = None
    _write(message + "\n")


def _load_logger() -> Any:
    import atexit

    multiprocessing = isolation.load("multiprocessing")
    start_method = multiprocessing.get_start_method(allow_none=True)
    package = isolation.load_copy("loguru", _PRIVATE_NAME)
    logger = package.logger
    # loguru's exit hook would remove our sink before the summary is written.
    atexit.unregister(logger.remove)
    logger.remove()
    # Every option is spelled out, because LOGURU_* variables are meant for the script's logger.
    options = dict.fromkeys(("colorize", "serialize", "enqueue", "catch"), False)
    logger.add(_write, format="{message}", level=0, filter=None, **options)
    # This release fixes the start method, after which the script's own set_start_method() raises.
    if package.__version__ == "0.7.1":
        multiprocessing.set_start_method(start_method, force=True)
    return logger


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
        if is_original and os.name == "posix":
            # Only a file that the program opened after closing its stderr is not inheritable here.
            if not os.get_inheritable(stream.fileno()):
                return
            # Bytes left in the buffer of a broken stream would turn the exit status into 120.
            stream.flush()
            os.write(stream.fileno(), data)
        else:
            stream.write(data.decode(encoding))
            stream.flush()
    except Exception:
        # There is nowhere left to report to, and the program must go on.
        return
