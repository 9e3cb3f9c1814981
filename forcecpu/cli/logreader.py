"""Reads a log a line at a time, whatever a kill, a full disk or another program has left in it."""

from __future__ import annotations

import codecs
import io
import json
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

from ..accounting.record import FORMAT_VERSION
from ..accounting.text import why_not_opened
from ..settings import SettingsError

_LONGEST_LINE = 1 << 20
_RECORD_START = '{"v":'
_MOST_BYTES = 1 << 128


class LogReader:
    def __init__(self) -> None:
        self.skipped = 0

    def records(self, path: str) -> Iterator[dict[str, Any]]:
        """The records in the file `path`, or on stdin for "-"."""
        try:
            with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
                # PowerShell saves text as UTF-16.
                wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
                yield from self._records(file, "utf-16" if wide else "utf-8-sig")
        except OSError as error:
            raise SettingsError(f"cannot read the log {path}: {why_not_opened(path, error)}") from None

    def _records(self, file: BinaryIO, encoding: str) -> Iterator[dict[str, Any]]:
        text = io.TextIOWrapper(file, encoding, errors="replace")
        while line := text.readline(_LONGEST_LINE):
            record = _parse(line)
            if record is None and not line.isspace():
                self.skipped += 1
                while len(line) == _LONGEST_LINE and not line.endswith("\n"):
                    line = text.readline(_LONGEST_LINE)
                # Another process appends its next record straight after a torn one.
                record = _parse(line[max(line.rfind(_RECORD_START), 0) :])
            if record is not None:
                yield record


def _parse(line: str) -> dict[str, Any] | None:
    try:
        # Files that were joined with `cat` keep their byte order marks.
        record = json.loads(line.lstrip("\ufeff"))
        nbytes, inside = record["bytes"], record["inside"]
        usable = (
            record["v"] == FORMAT_VERSION
            and type(record["api"]) is type(record["file"]) is type(record["kind"]) is str
            and type(record["line"]) is type(record["pid"]) is int
            and (nbytes is None or (type(nbytes) in (int, float) and 0 <= nbytes < _MOST_BYTES))
            and type(inside) is list
            and (not inside or all(type(name) is str for name in inside))
        )
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return record if usable else None
