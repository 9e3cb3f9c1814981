"""Whose code a frame belongs to, and which frame made a call."""

from __future__ import annotations

import sys

from .. import isolation

if isolation.BUNDLE:
    from . import bundle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

# Ordered, so that `>= LIBRARY` means "a line that somebody could edit".
OURS, FRAMEWORK, STANDARD, LIBRARY, USER = range(5)

_PACKAGES = {"forcecpu": OURS, "_forcecpu_gate": OURS, "wrapt": OURS}
# Paddle 2.6 wraps many of its methods with the `decorator` package.
_PACKAGES.update(dict.fromkeys(("torch", "functorch", "torchgen", "paddle", "decorator"), FRAMEWORK))
# These use torch as any library does, and have to see the same GPU as the tests that they serve.
_TEST_HELPERS = "torch.testing._internal."
# These are parts of operators, and ask about a device to learn which kernel really runs.
_OPERATOR_MODULES = ("torchvision._autograd_registrations",)
_GENERATED_BY_FRAMEWORK = ("<eval_with_key>", "<decorator-gen-")
_MOST_FILES = 20_000

owners: dict[str, int] = {}
file_namers: list[Callable[[str], str]] = []
"""The last of these turns a code object's file name into the one that people see, as for a notebook's cells."""


def file_name(frame: FrameType) -> str:
    return file_namers[-1](frame.f_code.co_filename) if file_namers else frame.f_code.co_filename


def is_ours_or_framework(module_name: str) -> bool:
    return module_name.partition(".")[0] in _PACKAGES


def owner_of_file(path: str) -> int:
    """STANDARD, LIBRARY or USER, by where the file lies."""
    if isolation.BUNDLE and (bundled := bundle.owner(path)):
        return {"standard": STANDARD, "library": LIBRARY, "user": USER}[bundled]
    if "site-packages" in path or "dist-packages" in path:
        return LIBRARY
    return STANDARD if path.startswith(isolation.STANDARD_PREFIXES) else USER


def owner(frame: FrameType) -> int:
    path = frame.f_code.co_filename
    known = owners.get(path)
    if known is None:
        module = str(frame.f_globals.get("__name__"))
        known = LIBRARY if module.startswith(_TEST_HELPERS) else _PACKAGES.get(module.partition(".")[0])
        if known is None:
            is_frameworks = module in _OPERATOR_MODULES or path.startswith(_GENERATED_BY_FRAMEWORK)
            known = FRAMEWORK if is_frameworks else owner_of_file(path)
        # Generated code from unrelated modules shares names such as "<string>".
        if path.startswith("<") and not path.startswith(("<frozen ", *_GENERATED_BY_FRAMEWORK)):
            return known
        if len(owners) >= _MOST_FILES:
            owners.clear()
        owners[path] = known
    return known


def caller() -> FrameType:
    """The nearest frame outside forcecpu, which may be the framework's own."""
    frame = sys._getframe(1)
    while owner(frame) == OURS and frame.f_back is not None:
        frame = frame.f_back
    return frame


def called_by_framework() -> bool:
    """Whether the framework made the call in progress for its own purposes, rather than the program."""
    return owner(caller()) == FRAMEWORK


def call_site(start: FrameType | None = None) -> FrameType:
    """The nearest frame outside forcecpu, the framework and the standard library, or else `caller()`."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None:
        if owner(frame) >= LIBRARY:
            return frame
        frame = frame.f_back
    return caller()


def is_interruption(error: BaseException) -> bool:
    """Whether `error` came from outside the code that it stopped, as Ctrl-C or a timeout's signal handler does."""
    traceback = error.__traceback__
    while traceback is not None and (traceback := traceback.tb_next) is not None:
        frame, code = traceback.tb_frame, traceback.tb_frame.f_code
        # A signal handler is given the frame that it interrupts, by name or in `*args`.
        for value in () if owner(frame) == OURS else map(frame.f_locals.get, code.co_varnames[: code.co_argcount + 1]):
            if any(item is frame.f_back is not None for item in (value if type(value) is tuple else [value])):
                return True
    return not isinstance(error, Exception)
