"""Looks at the program's code for a sign that it passes devices to factories, which then have to be wrapped."""

from __future__ import annotations

import os
import re
import sys
from importlib.machinery import ModuleSpec
from types import FrameType

from ....introspection import frames
from ....patching import imports
from ....patching.patches import Patches
from ....patching.trigger import Trigger
from ..core.triggers import first_request

_SIGN = re.compile(rb"device|pin_memory")
_IMPORTS_TORCH = re.compile(rb"^(import|from) torch\b", re.MULTILINE)
# These run code that never passes through an import that we can see.
_HOSTS = ("IPython", "_pytest", "_pyrepl")

devices_named = Trigger()
"""Fires at the first request, or before the first module runs that shows a sign of one."""


def install_visible(patches: Patches) -> None:
    devices_named.fire()


def install_hidden(patches: Patches) -> None:
    """Code that cannot be read counts as a sign."""
    if any(host in sys.modules for host in _HOSTS) or any(map(_shows_sign, _loaded_files())):
        devices_named.fire()
        return

    def look(name: str, path: object, spec: ModuleSpec | None) -> ModuleSpec | None:
        if spec and spec.has_location and not frames.is_ours_or_framework(name) and _shows_sign(str(spec.origin)):
            devices_named.fire()
        return spec

    first_request.add(patches, lambda _: devices_named.fire())
    patches.on_undo(imports.adapt_specs(lambda name: not devices_named.fired, look))


def _loaded_files() -> set[str]:
    files = {getattr(sys.modules.get("__main__"), "__file__", "<unknown>")}
    for name, module in sys.modules.copy().items():
        if type(module) is type(sys) and not frames.is_ours_or_framework(str(vars(module).get("__name__", name))):
            # Reading every library that is loaded would take long, and one that has not met torch cannot call it.
            file = vars(module).get("__file__")
            if "torch" in vars(module) or frames.owner_of_file(str(file)) == frames.USER:
                files.add(file)
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frames.owner(frame) >= frames.LIBRARY:
            files.add(frame.f_code.co_filename)
        frame = frame.f_back
    return {file for file in files if isinstance(file, str)}


def _shows_sign(path: str) -> bool:
    owner = frames.owner_of_file(path)
    if owner != frames.USER and (owner != frames.LIBRARY or not path.endswith(".py")):
        return False
    if not os.path.isfile(path):
        return True
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError:
        return True
    if owner == frames.LIBRARY and not (b"torch" in source and _IMPORTS_TORCH.search(source)):
        return False
    return _SIGN.search(source) is not None
