"""loguru's part: private copies of its logger, since the global one belongs to the script, and the user's sinks."""

from __future__ import annotations

import atexit
import os
import sys

from .. import isolation
from . import exit_status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from .record import Attempt

ids: dict[int, int] = {}
"""The sinks in use, with the process that added each. While there is none, an attempt makes no record."""
_loggers: list[Any] = []


def private_logger(name: str) -> Any:
    """A logger with no sinks, which shares no state with any other."""
    logger = isolation.load_copy("loguru", name).logger
    # loguru's exit hook would run before ours, and before those of the script that were registered earlier.
    atexit.unregister(logger.remove)
    logger.remove()
    return logger


def add_sink(sink: Any, **options: Any) -> int:
    """Sends every attempt of this process to a loguru sink, and returns an id for `remove_sink`.

    The arguments are those of loguru's `logger.add`. The log's fields are in `record["extra"]`.
    """
    if not _loggers:
        _loggers.append(private_logger("_forcecpu_loguru_sinks"))
        exit_status.callbacks.append(_close)
    # LOGURU_LEVEL and LOGURU_FILTER are meant for the script's logger.
    sink_id: int = _loggers[0].add(sink, **{"level": 0, "filter": None, **options})
    ids[sink_id] = os.getpid()
    return sink_id


def remove_sink(sink_id: int) -> None:
    """Stops and closes a sink. An id that `add_sink` did not return raises ValueError."""
    if ids.pop(sink_id, None) is None:
        raise ValueError(f"forcecpu has no sink with the id {sink_id!r}")
    _loggers[0].remove(sink_id)


def emit(attempt: Attempt, message: str, site: FrameType) -> None:
    """Logs an attempt as if from its call site, which loguru's own `{name}` and `{line}` then show."""
    depth, frame = 0, sys._getframe()
    while frame is not site and frame.f_back is not None:
        depth, frame = depth + 1, frame.f_back
    level = "DEBUG" if attempt.kind == "query" else "ERROR" if attempt.action == "blocked" else "INFO"
    _loggers[0].bind(**attempt).opt(depth=depth).log(level, message)


def _close() -> None:
    """Ends the sinks that this process added. A forked child leaves its parent's files to the parent."""
    for sink_id, pid in ids.copy().items():
        if pid == os.getpid():
            remove_sink(sink_id)
