"""A warning names the line that called the function which warned. Beneath a wrapper, that line would be ours."""

from __future__ import annotations

import sys
import warnings
from types import FrameType
from typing import Any

from ..introspection import frames
from ..isolation import PACKAGE_FOLDER
from .patches import Patches


def install(patches: Patches) -> None:
    patches.wrap(warnings, "_showwarnmsg", _show, rebind=False)


def _show(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    message = args[0]
    frame: FrameType | None = sys._getframe(1) if message.filename.startswith(PACKAGE_FOLDER) else None
    while frame is not None and (frame.f_code.co_filename, frame.f_lineno) != (message.filename, message.lineno):
        frame = frame.f_back
    if frame is None:
        return wrapped(*args, **kwargs)
    # Or the same warning would never come through this wrapper again, from any line.
    frame.f_globals.pop("__warningregistry__", None)
    while frames.owner(frame) == frames.OURS and frame.f_back is not None:
        frame = frame.f_back
    if frames.owner(frame) == frames.OURS:
        return wrapped(*args, **kwargs)
    module, registry = frame.f_globals.get("__name__"), frame.f_globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(
        message.message, message.category, frame.f_code.co_filename, frame.f_lineno, module, registry
    )
