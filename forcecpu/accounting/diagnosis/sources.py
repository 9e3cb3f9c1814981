"""The source lines that entries point at. Each file is read once, when the first of its lines is wanted."""

from __future__ import annotations

import os
import sys
import tokenize
from collections.abc import Iterable

from .entries import Entry, Line

_LARGEST_FILE = 10 << 20
_LONGEST_LINE = 160


class Sources:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._unread: dict[str, set[int]] = {}
        self._texts: dict[Line, str] = {}
        for entry in entries:
            for file, number in (entry.site, entry.shown_at):
                self._unread.setdefault(file, set()).add(number)

    def __getitem__(self, line: Line) -> str:
        """The line's text, or "" if it cannot be had."""
        if line.file in self._unread:
            self._read(line.file, self._unread.pop(line.file))
        return self._texts.get(line, "")

    def _read(self, name: str, numbers: set[int]) -> None:
        try:
            path = name.encode("utf-8", "surrogateescape") if sys.getfilesystemencoding() == "ascii" else name
            # The path comes from the log, and may by now be a pipe or a huge file.
            if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_FILE:
                return
            with tokenize.open(path) as file:
                file.reconfigure(errors="replace")  # type: ignore[attr-defined]
                for number, text in zip(range(1, max(numbers) + 1), file):
                    if number in numbers:
                        text = text.strip().expandtabs(4)
                        self._texts[Line(name, number)] = text[:_LONGEST_LINE] + "..." * (len(text) > _LONGEST_LINE)
        except (OSError, ValueError, SyntaxError, LookupError):
            return
