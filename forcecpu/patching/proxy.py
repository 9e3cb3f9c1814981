"""The wrapt wrapper that stands in for a patched function."""

from __future__ import annotations

import sys
from typing import Any

import wrapt


class PatchedFunction(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """Equal to its original, and pickled and copied by name like a function."""

    def __copy__(self) -> PatchedFunction:
        return self

    def __deepcopy__(self, memo: object) -> PatchedFunction:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        original = self.__wrapped__
        module = sys.modules.get(getattr(original, "__module__", None) or "")
        if getattr(module, original.__name__, None) is self:
            return original.__name__
        return original.__reduce_ex__(protocol) if isinstance(original, type(len)) else original.__qualname__


def remove(owner: object, name: str, handle: PatchedFunction) -> None:
    """Takes `handle` out from under other wrapt wrappers. Beneath any other kind it stays, switched off."""
    try:
        wrapt.unwrap_object(owner, name, handle)
    except (AttributeError, LookupError, ValueError, RuntimeError, TypeError):
        return
