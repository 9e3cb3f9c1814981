"""Tells whether the running program is ready for an error, and would go on another way."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType

from ...introspection import frames, handlers

# It catches the failure only to refuse the model a few lines later.
_ONLY_COLLECTS = {("transformers.dynamic_module_utils", "check_imports")}


def requester() -> FrameType:
    """The frame that asked for the import or the build in progress."""
    return next(program_frames(), None) or frames.caller()


def is_expected(error: type[Exception]) -> bool:
    """Whether `error`, raised now, would be caught by code that then carries on."""
    first = requester()
    # Near frames hold the request itself, or the import of the module that makes it.
    near = True
    for frame in program_frames():
        only_collects = (frame.f_globals.get("__name__"), frame.f_code.co_name) in _ONLY_COLLECTS
        handler = None if only_collects else handlers.catching(frame, error)
        if handler is not None and not handler.carries_on:
            return False
        if handler is not None and (near or _is_fallback(handler, frame, first)):
            return True
        near = near and frame.f_code.co_name == "<module>" and is_import_machinery(frame.f_back)
    return False


def is_import_machinery(frame: FrameType | None) -> bool:
    file = "" if frame is None else frame.f_code.co_filename
    # The second is PyInstaller's loader.
    return file.startswith("<frozen importlib._bootstrap") or file.endswith("pyimod02_importers.py")


def program_frames() -> Iterator[FrameType]:
    return handlers.program_frames(sys._getframe())


def _is_fallback(handler: handlers.Handler, frame: FrameType, first: FrameType) -> bool:
    """A distant handler may belong to a test runner or a notebook, or be the script's own last resort."""
    outermost = handlers.package(frame) == "__main__" and frame.f_code.co_name in ("<module>", "main")
    is_last_resort = outermost and handler.catches_everything and not handler.sets_something
    return handlers.is_concerned(frame, first) and not is_last_resort
