"""Sends the figures to the log, the sinks and stderr when a measurement ends."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from time import time

from .. import console, exit_status, in_force, policy, sinks
from ..record import Memory
from . import table


class Closing:
    """Publishes `records()` once: at exit, or when forcecpu is switched off before that."""

    def __init__(self, records: Callable[[], list[Memory]]) -> None:
        self._records = records
        self._log = in_force.log
        # After the diagnosis, and before the sinks close.
        exit_status.callbacks.insert(1, self._publish)

    def now(self) -> None:
        if self._publish in exit_status.callbacks:
            exit_status.callbacks.remove(self._publish)
            self._publish()

    def _publish(self) -> None:
        # Switching off has let go of the log already.
        log, shown = in_force.log if in_force.mode else self._log, []
        with policy.already_counted():
            for record in self._records():
                shown.append(fields := record.attempt(time(), os.getpid(), record.bytes))
                if log is not None:
                    log.write(record, fields["time"], record.bytes)
                if sinks.ids:
                    sinks.emit(fields, table.sentence(fields), sys._getframe())
        if shown:
            console.info(*table.lines(shown))


def refuse(framework: str, needed: str) -> None:
    console.error(f"--memory needs {framework} {needed} or later, so this run's {framework} memory is not measured")
