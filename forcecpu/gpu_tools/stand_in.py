"""Serves a module of ours for a package that is not installed, and that the program cannot do without."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..patching.patches import Patches
from ..queries import answers
from . import absence


def if_needed(patches: Patches, name: str, fill: Callable[[ModuleType], None]) -> ModuleSpec | None:
    if not answers.may_pretend() or not absence.is_fatal(ModuleNotFoundError):
        return None

    class Loader:
        def create_module(self, spec: ModuleSpec) -> None:
            return None

        def exec_module(self, module: ModuleType) -> None:
            patches.on_undo(lambda: sys.modules.get(name) is module and sys.modules.pop(name))
            fill(module)

    loader: Any = Loader()
    return ModuleSpec(name, loader, origin="forcecpu stand-in")
