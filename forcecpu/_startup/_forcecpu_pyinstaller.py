"""Shows PyInstaller our hook. It asks in every build, so this must not import forcecpu and switch it on."""

from __future__ import annotations

import os
from importlib.util import find_spec


def hook_folders() -> list[str]:
    package = getattr(find_spec("forcecpu"), "submodule_search_locations", None) or ()
    return [os.path.join(folder, "_startup", "pyinstaller") for folder in package]
