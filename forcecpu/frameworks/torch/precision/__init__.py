"""Reduced precision: tensors keep their dtype and size, and the arithmetic is made fast and complete.

Nothing is put in an operator's way until a program has both asked for a GPU and met a reduced dtype.
"""

from __future__ import annotations

from ....patching.patches import Patches
from ..operators import attention
from . import autocast, installer, scaler
from .installer import REDUCED, notice

__all__ = ["REDUCED", "install", "notice"]


def install(patches: Patches) -> None:
    patches.step("half precision", installer.install, patches)
    patches.step("autocast", autocast.install, patches)
    patches.step("GradScaler", scaler.install, patches)
    patches.step("attention back ends", attention.install, patches)
