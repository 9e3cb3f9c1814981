"""Finds, gives and swaps the names by which a program reaches a function."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ABSENT = object()
_MODULE = type(sys)
_misnamed: dict[object, str] = {}


def lookup(owner: Any, name: str) -> Any:
    """The attribute as it is stored, or ABSENT. A static method or a property is not unwrapped."""
    if isinstance(owner, type):
        for base in owner.__mro__:
            if name in vars(base):
                return vars(base)[name]
    return getattr(owner, name, ABSENT)


def label(owner: Any) -> str:
    if isinstance(owner, type):
        return f"{owner.__module__}.{owner.__qualname__}"
    name = str(getattr(owner, "__name__", type(owner).__name__))
    # paddle._C_ops copies another module's names, `__name__` among them.
    if isinstance(owner, _MODULE) and sys.modules.get(name) is not owner and owner not in _misnamed:
        _misnamed[owner] = next((key for key, module in sys.modules.copy().items() if module is owner), name)
    return _misnamed.get(owner, name) if isinstance(owner, _MODULE) else name


def rename(value: Any, owner: Any, name: str) -> None:
    """Names a function or class of ours after the place that it takes, which is how a pickle then refers to it."""
    if isinstance(value, (type, type(rename))) and str(value.__module__).startswith("forcecpu."):
        home = (owner.__module__, f"{owner.__qualname__}.{name}") if isinstance(owner, type) else (label(owner), name)
        value.__name__, (value.__module__, value.__qualname__) = name, home


def swap_back(pairs: list[tuple[object, object]], swapped: list[tuple[dict[str, Any], str, object]]) -> None:
    """Undoes `swap_globals`, also for names bound since. A stand-in for several goes back only where it was put."""
    replacements = {id(old): new for old, new in pairs}
    ids = [id(new) for _, new in pairs]
    shared = {each for each in ids if ids.count(each) > 1} if len(set(ids)) < len(ids) else set()
    for namespace, key, old in swapped:
        if id(new := replacements[id(old)]) in shared and namespace.get(key) is new:
            namespace[key] = old
    # Another patcher may have taken its own wrapper out from beneath ours.
    swap_globals([(new, getattr(new, "__wrapped__", old)) for old, new in pairs if id(new) not in shared], [])


def swap_globals(pairs: list[tuple[object, object]], swapped: list[tuple[dict[str, Any], str, object]]) -> None:
    """Replaces the first of each pair by the second, in the globals of every module but ours, and lists where."""
    swaps = {id(old): new for old, new in pairs}
    for name, module in sys.modules.copy().items():
        if not issubclass(type(module), _MODULE) or name.partition(".")[0] == "forcecpu":
            continue
        # Going round the module's own __getattribute__ leaves lazy modules unloaded.
        namespace = _MODULE.__getattribute__(module, "__dict__")
        # Compiled modules are where the originals come from.
        if not str(namespace.get("__file__") or "").endswith((".so", ".pyd")) and "__builtins__" in namespace:
            values = namespace.copy()
            if not swaps.keys().isdisjoint(map(id, values.values())):
                swapped += [(namespace, key, value) for key, value in values.items() if id(value) in swaps]
                namespace.update({key: swaps[id(value)] for key, value in values.items() if id(value) in swaps})
