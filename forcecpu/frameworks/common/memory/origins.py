"""Who built a model: the line, and the classes and functions that were running, spelled as targets."""

from __future__ import annotations

import sys
from inspect import unwrap
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ....accounting import callers
from ....introspection import frames

_CONSTRUCTORS = ("__init__", "__post_init__")
_MOST_CODES = 20_000


class Place(NamedTuple):
    """The log's fields for a call site."""

    file: str
    line: int
    function: str
    caller_file: str | None
    caller_line: int | None


class Maker(NamedTuple):
    target: str
    kind: type | None
    """The class whose method it is, or None for a function."""
    is_constructor: bool


class Origin(NamedTuple):
    place: Place
    makers: tuple[Maker, ...]
    """Innermost first."""


NOWHERE = Place("", 0, "", None, None)
UNKNOWN = Origin(NOWHERE, ())

# By the id of the code, which is kept so that its id is not reused.
_makers: dict[int, tuple[CodeType, Maker | None]] = {}


def place_of(start: FrameType) -> Place:
    site = frames.call_site(start)
    caller = callers.users_frame(site)
    users = (None, None) if caller is None else (frames.file_name(caller), caller.f_lineno)
    return Place(frames.file_name(site), site.f_lineno or 0, site.f_code.co_name, *users)


def here(kind: type) -> Origin:
    """The origin of the instance of `kind` that is being made."""
    frame: FrameType | None = sys._getframe(1)
    outside, makers = None, []
    while frame is not None:
        code = frame.f_code
        if id(code) not in _makers:
            if len(_makers) >= _MOST_CODES:
                _makers.clear()
            _makers[id(code)] = code, _maker(frame)
        maker = _makers.get(id(code), (code, None))[1]
        is_own = outside is None and maker is not None and maker.kind in kind.__mro__
        if maker is not None and not is_own:
            makers.append(maker)
        if outside is None and not is_own and frames.owner(frame) >= frames.LIBRARY:
            outside = frame
        frame = frame.f_back
    return Origin(place_of(outside or sys._getframe(1)), tuple(makers))


def target_of(kind: type) -> str | None:
    """None for a class that no dotted name leads to."""
    return None if "<" in kind.__qualname__ else _public(kind.__module__, kind.__qualname__, kind)


def is_model_zoo(module: str) -> bool:
    return ".models." in module


def _maker(frame: FrameType) -> Maker | None:
    """Goes by the code alone, since reading a frame's variables would keep them alive."""
    code, names = frame.f_code, frame.f_globals
    name, module = code.co_name, str(names.get("__name__"))
    if frames.owner(frame) in (frames.OURS, frames.STANDARD) or not name.isidentifier():
        return None
    # Whatever else a framework builds, as it does in a copy or a compilation, it builds for the program.
    if frames.owner(frame) == frames.FRAMEWORK and not (name == "load" or is_model_zoo(module)):
        return None
    if _runs(names.get(name), code):
        is_private = name.startswith("_") and frames.owner(frame) != frames.USER
        return None if is_private else Maker(_public(module, name, names[name]), None, False)
    for kind in list(names.values()):
        if issubclass(type(kind), type) and _runs(vars(kind).get(name), code) and (target := target_of(kind)):
            return Maker(target, kind, name in _CONSTRUCTORS)
    return None


def _runs(function: Any, code: CodeType) -> bool:
    try:
        return callable(function) and unwrap(function).__code__ is code
    except Exception:
        return False


def _public(module: str, name: str, value: object) -> str:
    """The shortest name, as `ppdet.engine.Trainer` is for the class in `ppdet.engine.trainer`."""
    parts = module.replace("__mp_main__", "__main__").split(".")
    for end in range(1, len(parts)):
        package = ".".join(parts[:end])
        if getattr(sys.modules.get(package), "__dict__", {}).get(name) is value:
            return f"{package}.{name}"
    return ".".join((*parts, name))
