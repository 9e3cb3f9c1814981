"""Finds an attempt's call site and, where that is in a library, the line of the user's that led there."""

from __future__ import annotations

import os
import sys

from ..introspection import frames
from ..introspection.frames import LIBRARY, USER, owners

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

# Where pip writes the script that starts a package's command.
_COMMANDS = (os.path.dirname(sys.executable or "") or "/usr/bin", os.path.expanduser("~/.local/bin"))
# On Windows pip packs that script into an .exe, and conda puts it beside one.
_WINDOWS_COMMANDS = (".exe\\__main__.py", "-script.py") if os.name == "nt" else ()


def find(start: FrameType) -> tuple[FrameType, object]:
    """The call site, and its file's name as a key. For a library's file, the key holds the user's line too."""
    site: FrameType | None = start
    while site is not None:
        # This runs for each attempt, and a look-up costs a third of a call.
        file = site.f_code.co_filename
        owner = owners.get(file)
        if owner == USER:
            return site, file
        if (frames.owner(site) if owner is None else owner) >= LIBRARY:
            break
        site = site.f_back
    else:
        site = frames.caller()
        file = site.f_code.co_filename
    caller = users_frame(site)
    return site, file if caller is None or caller is site else (file, caller.f_code.co_filename, caller.f_lineno)


def users_frame(frame: FrameType | None) -> FrameType | None:
    """The innermost frame in the user's own code, from `frame` outwards."""
    while frame is not None:
        owner = owners.get(frame.f_code.co_filename)
        if (frames.owner(frame) if owner is None else owner) == USER and not _is_generated(frame):
            return frame
        frame = frame.f_back
    return None


def _is_generated(frame: FrameType) -> bool:
    """Whether code that is in no library was nevertheless written by one, as a dataclass's `__init__` is."""
    path, names = frame.f_code.co_filename, frame.f_globals
    if not path.startswith("<"):
        return path.endswith(_WINDOWS_COMMANDS) or (path.startswith(_COMMANDS) and not path.endswith(".py"))
    # What is left is `python -c`, standard input or a cell, unless it is the command that starts a spawned worker.
    return names.get("__name__") != "__main__" or names.get("__file__", path) != path or "spawn_main" in names
