"""wrapt's part: the wrapper that stands in for a patched function, its installation and its removal."""

from __future__ import annotations

import contextlib
import copy
import sys
from types import FunctionType, MethodType
from typing import Any

import wrapt

from .. import pickling
from ..accounting import policy
from . import names


class _PatchedMethod(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    """Copied and pickled like the method that it wraps."""

    def __copy__(self) -> _PatchedMethod:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        # The `copy` module leaves a built-in method bound to the object that it had.
        if type(self.__wrapped__) is not MethodType or isinstance(self._self_instance, type):
            return self
        return self._self_parent.__get__(copy.deepcopy(self._self_instance, memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        owner, name = self._self_parent._self_home
        return getattr, (getattr(self.__wrapped__, "__self__", owner), name)


class PatchedFunction(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """Equal to its original, and pickled and copied by name like a function."""

    __bound_function_wrapper__ = _PatchedMethod

    def __init__(self, owner: Any, name: str, original: Any, wrapper: Any, on_cpu_only: bool) -> None:
        # wrapt tests a list's truth in C, which costs less than a call.
        live = [True]
        enabled: Any = (lambda: live and policy.on_cpu()) if on_cpu_only else live
        super().__init__(original, wrapper, enabled)
        self._self_home, self._self_live = (owner, name), live
        self._self_is_inherited = hasattr(owner, "__dict__") and name not in vars(owner)

    def __deepcopy__(self, memo: object = None) -> PatchedFunction:
        return self

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        owner, name = self._self_home
        if getattr(sys.modules.get(getattr(self, "__module__", None) or ""), name, None) is self:
            return name
        return getattr, (pickling.module(names.label(owner)) if isinstance(owner, type(sys)) else owner, name)


class _PatchedPythonMethod(PatchedFunction):
    """Gives its class the same object every time, as a function does. cloudpickle goes by that."""

    _self_unbound: Any = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None and self._self_unbound is None:
            # Not `owner`: wrapt finds `self` among the arguments only if it is an instance of this class.
            self._self_unbound = super().__get__(None, self._self_home[0])
        return self._self_unbound if instance is None else super().__get__(instance, owner)


def make(owner: object, name: str, original: object, wrapper: Any, on_cpu_only: bool) -> PatchedFunction:
    is_method = isinstance(owner, type) and type(original) is FunctionType
    return (_PatchedPythonMethod if is_method else PatchedFunction)(owner, name, original, wrapper, on_cpu_only)


def install(owner: object, name: str, handle: PatchedFunction) -> Any:
    return wrapt.wrap_object(owner, name, lambda *original: handle)


def remove(owner: object, name: str, handle: PatchedFunction) -> None:
    """Takes `handle` out, from under other wrapt wrappers too. Beneath any other kind it stays, switched off."""
    handle._self_live.clear()
    if hasattr(wrapt, "unwrap_object"):
        with contextlib.suppress(wrapt.WrapperNotOutermostError, wrapt.WrapperChainTooDeepError):
            wrapt.unwrap_object(owner, name, handle, missing_ok=True)
        return
    # Python 3.8's last wrapt has no such function, and another package's pin can hold it back on any Python.
    above = names.lookup(owner, name)
    if above is handle:
        delattr(owner, name) if handle._self_is_inherited else setattr(owner, name, handle.__wrapped__)
    while isinstance(above, wrapt.FunctionWrapper):
        if above.__wrapped__ is handle:
            above.__wrapped__ = handle.__wrapped__
        above = above.__wrapped__
