"""The JSON Lines log. Each record is one unbuffered append, so it survives a kill and needs no lock."""

from __future__ import annotations

import os
import stat
import sys
from errno import EBADF
from time import sleep

from .. import isolation
from ..settings import SettingsError
from . import console
from .append_file import open_for_appending
from .text import decoded, why_not_opened

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .record import Site

_CHECK_INTERVAL_S = 0.002
_LONGEST_WRITE_S = 0.05
# The log that a parent has opened already. If we cannot, it was lost mid-run, which must not stop a worker.
_PARENTS_LOG = os.environ.get("FORCECPU_LOG") if isolation.IS_CHILD else None


class LogFile:
    """It closes with its last reference, since a thread may still be writing when the settings change."""

    def __init__(self, path: str) -> None:
        # The C half of `json` loads in no time, and a script's own json.py cannot shadow it.
        from _json import encode_basestring_ascii

        self._quote = encode_basestring_ascii
        self.path = path
        self._checked_at = 0.0
        self._descriptor: int | None = None
        self._untold_failure: str | None = None
        # `--log predict.py input.mp4`, with the log's name forgotten.
        if path.endswith(".py") and os.path.exists(path):
            raise SettingsError(f"cannot write the log {path}: it is a Python program")
        try:
            self._open()
            self._finish_torn_line()
        except (OSError, ValueError) as error:
            self._untold_failure = why_not_opened(path, error)
            if path != _PARENTS_LOG:
                raise SettingsError(f"cannot write the log {path}: {self._untold_failure}") from None

    def write(self, site: Site, time: float, nbytes: int | None) -> None:
        if not 0 <= time - self._checked_at < _CHECK_INTERVAL_S:
            self._checked_at = time
            self.check()
        template = site.template or self._template(site)
        self._append(template % (time, b"null" if nbytes is None else b"%d" % nbytes))

    def check(self) -> None:
        """Notices a deleted file, and a descriptor that the program closed and may have reused."""
        if self._descriptor is None:
            return
        try:
            status = self._status()
            if status is None:
                self._open()
            elif status.st_nlink == 0 and stat.S_ISREG(status.st_mode):
                self._give_up("it was deleted")
        except OSError as error:
            self._give_up(error.strerror)

    def close(self) -> None:
        if self._descriptor is not None and self._status() is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def __del__(self, finalizing: Any = sys.is_finalizing) -> None:
        if not finalizing():
            self.close()

    def _append(self, line: bytes) -> None:
        descriptor = self._descriptor
        if descriptor is None:
            if self._untold_failure:
                self._tell()
            return
        try:
            if os.write(descriptor, line) != len(line):
                self._give_up("No space left on device")
        except OSError as error:
            if error.errno == EBADF:
                self.check()
                self._append(line)
            else:
                self._give_up(error.strerror)

    def _open(self) -> None:
        descriptor = open_for_appending(self.path)
        self._opened = os.fstat(descriptor)
        self._descriptor = descriptor

    def _status(self) -> os.stat_result | None:
        """The state of our file, or None if the descriptor no longer leads to it."""
        try:
            status = os.fstat(-1 if self._descriptor is None else self._descriptor)
        except OSError:
            return None
        return status if os.path.samestat(status, self._opened) else None

    def _finish_torn_line(self) -> None:
        size = self._opened.st_size
        if not stat.S_ISREG(self._opened.st_mode) or not size or not os.access(self.path, os.R_OK):
            return
        with open(self.path, "rb", buffering=0) as file:
            file.seek(size - 1)
            if file.read(1) in (b"\n", b""):
                return
            # A file that goes on growing was caught in the middle of another process's record.
            sleep(_LONGEST_WRITE_S)
            if not file.read(1):
                self._append(b"\n")

    def _template(self, site: Site) -> bytes:
        fields = {name: self._encode(value) for name, value in site.attempt(0, os.getpid(), None).items()}
        fields.update(time="%.6f", bytes="%b")
        site.template = ("{" + ", ".join(f'"{name}": {text}' for name, text in fields.items()) + "}\n").encode()
        return site.template

    def _encode(self, value: object) -> str:
        if isinstance(value, list):
            return "[" + ", ".join(map(self._encode, value)) + "]"
        if isinstance(value, str):
            return self._quote(decoded(value)).replace("%", "%%")
        return "null" if value is None else str(value).lower()

    def _give_up(self, reason: str | None) -> None:
        # The descriptor stays open: another thread may be about to write to that number.
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            self._untold_failure = str(reason)
            self._tell()

    def _tell(self) -> None:
        reason, self._untold_failure = self._untold_failure, None
        if reason:
            console.error(f"cannot write the log {self.path} ({reason}); going on without it")
