"""One call of a constructor, with its arguments reachable by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import config_copy
from .config_copy import ABSENT, UNREACHABLE

Parameter = inspect.Parameter


class Parameters:
    """Where each argument can be passed, and its default. `functions`: the callable, then those that it overrides."""

    def __init__(self, functions: Iterable[Callable[..., Any]], bound: bool = False) -> None:
        self.positions: dict[str, int] = {}
        self.defaults: dict[str, Any] = {}
        self.position_only: set[str] = set()
        self.takes_any = True
        for function in functions:
            listed = _parameters_of(function)
            if bound and listed and listed[0].kind is not Parameter.VAR_POSITIONAL:
                del listed[0]
            # `def __init__(self, *args, **kwargs)` takes its base's arguments.
            if [item.kind for item in listed] != [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]:
                self._learn(listed)
                break

    def _learn(self, listed: list[Parameter]) -> None:
        self.takes_any = any(item.kind is Parameter.VAR_KEYWORD for item in listed)
        for position, item in enumerate(listed):
            if item.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
                self.positions[item.name] = position
            if item.kind is Parameter.POSITIONAL_ONLY:
                self.position_only.add(item.name)
            if item.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                self.defaults[item.name] = UNREACHABLE if item.default is Parameter.empty else item.default


class Call:
    def __init__(self, parameters: Parameters, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.args = list(args)
        self.kwargs = dict(kwargs)
        self._parameters = parameters

    def was_given(self, name: str) -> bool:
        return name in self.kwargs or self._is_positional(name)

    def read(self, path: Sequence[str]) -> Any:
        """The value, ABSENT if it could be added, or UNREACHABLE."""
        argument = self._argument(path[0])
        return argument if argument is UNREACHABLE else config_copy.read(argument, path[1:])

    def write(self, path: Sequence[str], value: Any) -> None:
        name, known = path[0], self._parameters
        value = config_copy.replaced(self._argument(name), path[1:], value)
        if name in known.position_only:
            self.args += list(known.defaults.values())[len(self.args) : known.positions[name] + 1]
        if self._is_positional(name):
            self.args[known.positions[name]] = value
        else:
            self.kwargs[name] = value

    def _is_positional(self, name: str) -> bool:
        return self._parameters.positions.get(name, len(self.args)) < len(self.args)

    def _argument(self, name: str) -> Any:
        known = self._parameters
        if self._is_positional(name):
            return self.args[known.positions[name]]
        return self.kwargs.get(name, known.defaults.get(name, ABSENT if known.takes_any else UNREACHABLE))


def _parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return _documented_parameters(function)


def _documented_parameters(function: Callable[..., Any]) -> list[Parameter]:
    """pybind11 gives a signature only as the first line of the docstring."""
    line = (function.__doc__ or "").partition("\n")[0].partition("(")[2].partition(", *,")[0]
    names = [piece.partition(": ")[0] for piece in line.split(", ") if ": " in piece]
    listed = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=ABSENT) for name in names if name.isidentifier()]
    return [*listed, Parameter("kwargs", Parameter.VAR_KEYWORD)]
