"""A rule: a target, and the arguments that decide its device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..compat import removeprefix, removesuffix
from ..settings import SettingsError
from .arguments import AUTO, Argument, forced

DEEPEST = 32
"""The most parts that a target or a dotted name may have."""

_SPELLINGS = "write it as package.module.Class or package.module:Class.method, or __main__.Class for the script's own"


class Rule:
    """`Rule("package.module.Class", {"cfg.device": "cpu"}, use_gpu=False)` forces those values in every call.

    The target is the name of a class, method or function, or the class or function itself. Arguments are found by
    name, whether passed by position, by keyword or left at their default. A dotted name is a key or attribute
    inside an argument, and is changed in a copy.
    """

    kind = "constructor"
    unasked: str | None = AUTO
    """What a call says when the rule has no argument to tell by."""

    def __init__(self, target: Any, force: Mapping[str, Any] | None = None, /, **arguments: Any) -> None:
        self.object = None if isinstance(target, str) else target
        self.target = _spelling(target) if isinstance(target, str) else _name_of(target)
        self.name = removesuffix(self.target.replace(":", "."), ".__init__")
        self.source = ""
        """Where a user's rule was written, as file:line."""
        self.arguments = {
            path: value if isinstance(value, Argument) else forced(path[-1], value)
            for path, value in _flattened({**(force or {}), **arguments})
        }
        effects = (f"`{'.'.join(path)}` {argument.summary}" for path, argument in self.arguments.items())
        self.summary = "; ".join(effects) or "is logged"

    def __repr__(self) -> str:
        return f"<Rule {self.name}: {self.summary}>"

    def size(self, argument: Callable[[str], Any]) -> int | None:
        """The bytes that a call asks for, given a way to look its arguments up."""
        return None

    def locations(self) -> list[tuple[str, list[str]]]:
        """Each way to read the target as a module and the attributes that lead on from it."""
        module, colon, attributes = self.target.partition(":")
        if colon:
            return [(module, attributes.split("."))]
        parts = module.split(".")
        return [(".".join(parts[:end]), parts[end:]) for end in range(1, len(parts))]


class Replacement(Rule):
    """A call that has no argument to change. `instead(original, instance, args, kwargs)` runs in its place."""

    def __init__(self, target: str, instead: Callable[..., Any], summary: str, says: str | None) -> None:
        super().__init__(target)
        self.instead = instead
        self.summary = summary
        self.unasked = says


class Enclosing(Rule):
    """Goes round its target's calls, and round the other rules for them. Subclasses of its target count too."""

    def methods(self, cls: type) -> list[str]:
        """Those that it goes round, besides the constructor."""
        raise NotImplementedError

    def enclose(
        self, method: str, wrapped: Any, instance: Any, call: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        raise NotImplementedError


class FixedAnswer(Rule):
    """The answer to every question that one line asks. It wraps nothing."""

    def __init__(self, file: str, line: int, gpu: bool) -> None:
        self.file, self.line, self.gpu = file, line, gpu
        self.object, self.source, self.arguments = None, "", {}
        self.target = self.name = f"{file}:{line}"
        self.summary = f"gets the {'GPU' if gpu else 'CPU'}'s answer"

    def locations(self) -> list[tuple[str, list[str]]]:
        return []


class ScriptRule(Rule):
    """A target in a loose file. That file imports the trigger, so it is still running when the rule is read."""


class Loader(Rule):
    """A call that returns a class from a plug-in. The arguments are those of that class's methods."""

    unasked = None

    def __init__(self, target: str, /, **arguments: Argument) -> None:
        super().__init__(target)
        self._of_methods = arguments
        self.summary = f"in each method of the class that it loads, {Rule(target, arguments).summary}"

    def rules_for(self, loaded: Any) -> Iterator[tuple[str, Rule]]:
        """Each method that takes one of the arguments, and its rule."""
        bases = reversed(loaded.__mro__) if isinstance(loaded, type) else ()
        for name, method in {name: value for base in bases for name, value in vars(base).items()}.items():
            taken = {key: self._of_methods[key] for key in _parameters(method) if key in self._of_methods}
            if taken:
                rule = Rule(self.target, taken)
                rule.name = removesuffix(f"{loaded.__module__}.{loaded.__name__}.{name}", ".__init__")
                yield name, rule


class Transfer(Rule):
    """A call that puts data on the device, in a library with its own memory. It is logged as an allocation."""

    kind = "allocation"

    def __init__(self, target: str, size: Callable[[Callable[[str], Any]], int | None], /, **arguments: Any) -> None:
        super().__init__(target, **arguments)
        self._size = size

    def size(self, argument: Callable[[str], Any]) -> int | None:
        try:
            return self._size(argument)
        except (AttributeError, TypeError, ValueError):
            # What is wrong with the arguments is for the library to say.
            return None


def _parameters(function: Any) -> tuple[str, ...]:
    """The names of a function's parameters, and of the function that it decorates."""
    if type(function) is not type(_parameters):
        return ()
    codes = [function.__code__]
    # PaddleHub's decorators set no `__wrapped__`, and keep the method in a variable of this name.
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        if name == "func" and hasattr(cell.cell_contents, "__code__"):
            codes.append(cell.cell_contents.__code__)
    return tuple(name for code in codes for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def _spelling(target: str) -> str:
    module, colon, attributes = target.strip().replace("::", ":").partition(":")
    if colon:
        module = removesuffix(removeprefix(module.replace("\\", "/"), "./"), ".py").replace("/", ".")
    # A script's name may hold a hyphen, and `Prefix*.method` stands for that class method of several classes.
    parts = module.replace("-", "_").split(".") + (attributes.replace("*.", ".", 1).split(".") if colon else [])
    if len(parts) > DEEPEST:
        raise SettingsError(f"{_short(target)} is nested too deeply: a target has at most {DEEPEST} parts")
    if len(parts) < 2 or not all(part.isidentifier() for part in parts):
        raise SettingsError(f"{_short(target)} is not a target: {_SPELLINGS}")
    return module + colon + attributes


def _name_of(target: Any) -> str:
    if not callable(target) or not hasattr(target, "__qualname__"):
        raise SettingsError(f"{_short(target)} is not a target: give a class, a function or a dotted name")
    return f"{target.__module__}:{target.__qualname__}"


def _flattened(table: Mapping[str, Any], outer: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        path = (*outer, *str(key).split("."))
        if len(path) > DEEPEST:
            raise SettingsError(f"{_short('.'.join(path))} is nested too deeply: a name has at most {DEEPEST} parts")
        if not path[0].isidentifier():
            raise SettingsError(f"{_short(key)} is not the name of an argument")
        if isinstance(value, dict) and value:
            yield from _flattened(value, path)
        else:
            yield path, value


def _short(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."
