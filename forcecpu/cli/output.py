"""Stdout, for the commands that run no program and so have it to themselves."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterable

from ..accounting.text import printable

_READER_HAS_GONE = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)


def show(lines: Iterable[str]) -> None:
    if sys.stdout is None:
        return
    encoding = sys.stdout.encoding
    try:
        for line in lines:
            print(printable(line).encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError as error:
        if error.errno not in _READER_HAS_GONE:
            raise
        # `| head` has seen enough. Python flushes once more at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
