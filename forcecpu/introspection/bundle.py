"""Whose a file is in a program frozen by PyInstaller, which puts everybody's modules side by side in one folder."""

from __future__ import annotations

import functools
import os
import sys

from .. import isolation


def owner(path: str) -> str | None:
    """One of "standard", "library" and "user", or None for a file that is not a module of the bundle."""
    # Compiled code has only the part of its path that follows the bundle's folder.
    within = path[len(isolation.BUNDLE) + 1 :] if path.startswith(isolation.BUNDLE + os.sep) else path
    name = os.path.splitext(within.partition(os.sep)[0])[0]
    if name.startswith(("pyimod0", "pyi_rth_", "_pyi_rth_", "PyInstaller", "base_library")):
        return "standard"
    # The table is written before other hooks have added what their libraries import by name.
    return _table().get(name, "library" if name in sys.modules else None)


@functools.lru_cache(maxsize=None)
def _table() -> dict[str, str]:
    with open(isolation.OWNERS_FILE, encoding="utf-8") as file:
        return {name: owner for owner, _, name in (line.rstrip("\n").partition(" ") for line in file)}
