"""Reports attempts under the name that the program used: our patches lie well beneath Paddle's public functions."""

from __future__ import annotations

import sys
from functools import lru_cache
from types import CodeType, FrameType, ModuleType

from ....accounting import policy
from ....introspection import frames

_NAMESPACES = ("", ".nn", ".nn.functional", ".optimizer", ".io", ".amp", ".static", ".device", ".distributed")
_DECORATORS = frozenset(("wrapper", "__impl__", "_decorate_function", "inner"))


def report(kind: str, api: str, device: str | None, nbytes: int | None = None, explicit: bool = True) -> bool:
    """`policy.request`, named after the outermost Paddle function on the way here, or `api` if there is none."""
    frame: FrameType | None = sys._getframe(1)
    outermost = None
    while frame is not None:
        owner = frames.owner(frame)
        if owner >= frames.LIBRARY:
            break
        if owner == frames.FRAMEWORK and _says_something(frame):
            outermost = frame
        frame = frame.f_back
    if outermost is not None:
        api = _public_name(outermost.f_code, outermost.f_globals.get("__name__"), _class_of(outermost))
    return policy.request(kind, "paddle", api, device, nbytes, explicit)


def _says_something(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name == "__call__":
        # paddle.tensor and paddle.device are modules that can be called.
        return not issubclass(_class_of(frame) or object, ModuleType)
    return code.co_name not in _DECORATORS and code.co_name[0] != "<" and "decorator" not in code.co_filename[-30:]


def _class_of(frame: FrameType) -> type | None:
    code = frame.f_code
    if code.co_varnames[:1] != ("self",):
        return None
    if "locals" not in code.co_names:
        return type(frame.f_locals.get("self"))
    # Reading f_locals would refill the dict that locals() gave, in which transformer layers keep their settings.
    classes = (value for value in list(frame.f_globals.values()) if isinstance(value, type))
    return next((cls for cls in classes if getattr(vars(cls).get(code.co_name), "__code__", 0) is code), None)


@lru_cache(maxsize=4096)
def _public_name(code: CodeType, module: str, owner: type | None) -> str:
    name, method = code.co_name, ""
    is_the_class = code.co_name in ("__init__", "__call__")
    for base in owner.__mro__ if owner else ():
        if base.__module__.partition(".")[0] == "paddle" and (is_the_class or code.co_name in vars(base)):
            name, module, method = base.__name__, base.__module__, "" if is_the_class else f".{code.co_name}"
            break
    for namespace in _NAMESPACES:
        if name in getattr(sys.modules.get(f"paddle{namespace}"), "__dict__", ()):
            return f"paddle{namespace}.{name}{method}"
    return f"{module}.{name}{method}"
