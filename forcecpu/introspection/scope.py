"""Reads a frame's variables without keeping them, and keeps each reading for as long as what it read still holds."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

from .. import state

Result = TypeVar("Result")

UNKNOWN: Any = object()
UNBOUND: Any = object()

_IS_FUNCTION = 1  # inspect.CO_OPTIMIZED
_MOST_SITES = 10_000
_MOST_READINGS = 16


class Live(NamedTuple):
    """An expression over the program's variables, which is worked out only if a reading depends on it.

    Operands may be expressions too. Without a function, they are a variable's name and its kind of scope.
    """

    function: Callable[..., Any] | None
    operands: tuple[Any, ...]


class Scope:
    """One look at a frame. `conditions` holds the expressions that a reading has depended on, and their results."""

    __slots__ = ("_locals", "conditions", "frame")

    def __init__(self, frame: FrameType) -> None:
        self.frame = frame
        self.conditions: dict[Live, object] = {}
        self._locals: Any = None

    def observe(self, function: Callable[[Any], Result], expression: Live) -> Result:
        """`function` reduces the expression's value to something that is none of the program's objects."""
        result = self.conditions[Live(function, (expression,))] = function(self.evaluate(expression))
        return result

    def evaluate(self, expression: Live) -> Any:
        function, operands = expression
        if function is None:
            return self.variable(*operands)
        return function(*[self.evaluate(each) if type(each) is Live else each for each in operands])

    def variable(self, name: str, kind: str) -> Any:
        if kind != "global":
            if self._locals is None:
                self._locals = _locals_of(self.frame)
            if self._locals is UNKNOWN:
                return UNKNOWN
            found = self._locals.get(name, UNBOUND)
            if kind == "local" or found is not UNBOUND:
                return found
        found = dict.get(self.frame.f_globals, name, UNBOUND)
        return self.frame.f_builtins.get(name, UNBOUND) if found is UNBOUND else found


def _locals_of(frame: FrameType) -> Any:
    code = frame.f_code
    if not code.co_flags & _IS_FUNCTION:
        # A metaclass may give a class body a mapping of its own. The proxy is for a comprehension's variables.
        return frame.f_locals if type(frame.f_locals).__name__ in ("dict", "FrameLocalsProxy") else {}
    if sys.version_info >= (3, 13):
        return frame.f_locals
    # Here `f_locals` refreshes the dictionary that `locals()` returns, and that stays with the frame.
    if "locals" in code.co_names:
        return UNKNOWN
    snapshot = frame.f_locals
    variables = snapshot.copy()
    # Python writes the dictionary back after a tracer's call, and a debugger or `vars()` may be holding it.
    if sys.getrefcount(snapshot) == 3 and not _is_being_traced(frame):
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            snapshot.pop(name, None)
    return variables


def _is_being_traced(frame: FrameType) -> bool:
    """Whether a tracer or a profiler written in Python may have been called for `frame`, and has not returned."""
    return type(frame.f_trace or sys.getprofile()).__name__ in ("function", "method", "partial")


def once_per_site(read: Callable[..., Result]) -> Callable[..., Result]:
    """Turns `read(scope, *args)` into a function of a frame, whose results are kept until the activation ends."""
    # The code object keeps the id in the key taken.
    sites: dict[tuple[object, ...], tuple[tuple[Any, Result, CodeType], ...]] = {}
    state.resets.append(sites.clear)

    def cached(frame: FrameType, *args: Any) -> Result:
        key = (id(frame.f_code), frame.f_lasti, args)
        readings = sites.get(key, ())
        if readings and not readings[0][0]:
            return readings[0][1]
        scope = Scope(frame)
        for conditions, result, _ in readings:
            for expression, expected in conditions:
                if scope.evaluate(expression) != expected:
                    break
            else:
                return result
        result = read(scope, *args)
        if len(sites) >= _MOST_SITES:
            sites.clear()
        sites[key] = ((tuple(scope.conditions.items()), result, frame.f_code), *readings[: _MOST_READINGS - 1])
        # The reader's objects refer to one another, and would keep the variables until the next collection.
        del scope.frame, scope._locals
        return result

    return cached
