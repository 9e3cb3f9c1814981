"""Reductions for `pickle` that never import forcecpu, which would switch it on in the process that loads them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Call:
    """Stands for the result of `function(*args)`. The call is made when the pickle is loaded."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._function, self._args = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._args

    def __call__(self, *args: Any) -> Any:
        """The `copy` module carries out a reduction directly."""
        return self._result()(*args)

    def _result(self) -> Any:
        return self._function(*(arg._result() if isinstance(arg, Call) else arg for arg in self._args))


def module(name: str) -> Call:
    from importlib import import_module

    return Call(import_module, name)


def public_class(cls: type) -> Call:
    """One of forcecpu's own classes in a process that has forcecpu loaded, and its built-in base in any other."""
    loaded = Call(dict.get, Call(getattr, module("sys"), "modules"), "forcecpu")
    return Call(getattr, loaded, cls.__name__, next(base for base in cls.__mro__ if base.__module__ == "builtins"))


def reduce_error(error: BaseException) -> tuple[Any, ...]:
    return public_class(type(error)) if type(error).__module__ == "forcecpu" else type(error), error.args, vars(error)
