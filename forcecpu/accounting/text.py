"""Formatting shared by the console and the report."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence


def decoded(text: str) -> str:
    """Under an ASCII locale, a UTF-8 path arrives as escaped bytes. This gives the name that the user typed."""
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a path cannot move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in decoded(text))


def why_not_opened(path: str, error: Exception) -> str:
    # Of a folder, Windows says that permission is denied.
    return "Is a directory" if os.path.isdir(path) else str(getattr(error, "strerror", error))


def short_path(path: str) -> str:
    """A library's file by its name within the installed packages, and any other as it is."""
    _, found, within = path.rpartition("site-packages" if "site-packages" in path else "dist-packages")
    return within[1:] if found and within[:1] in ("/", "\\") else path


def size(nbytes: float) -> str:
    if nbytes < 1024:
        return f"{nbytes:.0f} B"
    for unit in ("KiB", "MiB", "GiB"):
        nbytes /= 1024
        if nbytes < 1024:
            return f"{nbytes:.1f} {unit}"
    return f"{nbytes / 1024:.1f} TiB"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def table(rows: Sequence[Sequence[str]], right_aligned: Collection[int] = ()) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return [
        "  ".join(
            cell.rjust(width) if index in right_aligned else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in cells
    ]
