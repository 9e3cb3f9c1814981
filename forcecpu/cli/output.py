"""Stdout, for the commands that run no program and so have it to themselves."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from ..accounting.text import printable


def show(lines: Iterable[str]) -> None:
    if sys.stdout is None:
        return
    encoding = sys.stdout.encoding
    try:
        for line in lines:
            print(printable(line).encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except BrokenPipeError:
        # `| head` has seen enough. Python flushes once more at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
