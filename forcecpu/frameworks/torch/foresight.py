"""Looks at the program's own code for a sign that it passes devices to factories."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType

from ...accounting import frames
from ...patching import imports
from ...patching.patches import Patches

_SIGN = re.compile(rb"device|pin_memory")
# These run code that never passes through an import that we can see.
_HOSTS = ("IPython", "_pytest", "_pyrepl")


def when_code_names_a_device(patches: Patches, callback: Callable[[], object]) -> None:
    """Calls `callback` once, now or before the first such module runs. Code that cannot be read counts as a sign."""
    if any(host in sys.modules for host in _HOSTS) or any(map(_shows_sign, _loaded_files())):
        callback()
        return

    def look(spec: ModuleSpec) -> None:
        if spec.has_location and not frames.is_ours_or_framework(spec.name) and _shows_sign(str(spec.origin)):
            cancel()
            callback()

    cancel = imports.before_any_import(look)
    patches.on_undo(cancel)


def _loaded_files() -> set[str]:
    files = {getattr(sys.modules.get("__main__"), "__file__", "<unknown>")}
    for name, module in sys.modules.copy().items():
        if type(module) is type(sys) and not frames.is_ours_or_framework(str(vars(module).get("__name__", name))):
            files.add(vars(module).get("__file__"))
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frames.owner(frame) == frames.USER:
            files.add(frame.f_code.co_filename)
        frame = frame.f_back
    return {file for file in files if isinstance(file, str)}


def _shows_sign(path: str) -> bool:
    if frames.owner_of_file(path) != frames.USER:
        return False
    if not os.path.isfile(path):
        return True
    try:
        with open(path, "rb") as file:
            return _SIGN.search(file.read()) is not None
    except OSError:
        return True
