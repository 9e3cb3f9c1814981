"""The expressions of a rehearsal. A value is either plain data of our own, or UNKNOWN."""

from __future__ import annotations

import ast
import builtins
import io
import itertools
import json
import operator
import re
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from ..introspection import frames, values
from ..introspection.scope import UNBOUND, UNKNOWN, Scope

_MOST_ITEMS = 16
_SCALARS = (bool, int, float, str, bytes, type(None))
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}
_BUILTINS = "all any bool dict enumerate filter float int iter len list map max min next range reversed set sorted str"
# By the last part of its name, a function that fails on nothing as the program's does.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(builtins, name) for name in (*_BUILTINS.split(), "sum", "tuple", "zip")},
    **{name: getattr(re, name) for name in ("findall", "search", "match", "split", "sub")},
    **dict.fromkeys(("argmax", "argmin", "choice", "amax", "amin"), lambda items, *_, **__: max(items)),
    **dict.fromkeys(("array", "asarray", "tensor", "argsort", "reader"), lambda items, *_, **__: list(items)),
    **dict.fromkeys(("loads", "parseString", "eval"), json.loads),
    "fromstring": lambda text, *_, sep=None, **__: text.split() if sep else json.loads(text),
    **dict.fromkeys(("read_csv", "parse"), lambda file, *_, **__: json.load(file)),
    "loadtxt": lambda file, *_, **__: [],
    "StringIO": io.StringIO,
    "BytesIO": io.BytesIO,
}
_SHOWS = re.compile(r"print|log|warn|error|critical|info|debug|write|echo|format", re.IGNORECASE)


class Record(SimpleNamespace):
    """An object that the program would get, with those of its attributes that are known."""


class Instance(NamedTuple):
    """An object of the program's, with the attributes that follow from the answer."""

    kind: type
    members: dict[str, Any]


class Death(Exception):
    def __init__(self, error: type[BaseException]) -> None:
        self.error = error


def is_known(value: object) -> bool:
    return value is not UNKNOWN


def spelling(node: ast.AST) -> str:
    """A dotted name, or its known end."""
    if isinstance(node, ast.Attribute):
        return f"{spelling(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


class Expressions:
    """`home` is the frame, or the globals of a function that has none yet. `call` is the one that gets `answer`."""

    worked: bool

    def __init__(self, home: FrameType | dict[str, Any], call: ast.AST, answer: object, empties_files: bool) -> None:
        self.home, self.call, self.answer, self.empties_files = home, call, answer, empties_files
        self.values: dict[str, Any] = {}
        # The variables that follow from the answer. Whether this statement has read one, and whether one led to it.
        self.derived: set[str] = set()
        self.touched = self.steered = False
        # The classes of the objects that do not exist yet, by their variables.
        self.kinds: dict[str, type] = {}

    def hold(self, name: str, instance: Instance) -> None:
        self.kinds[name] = instance.kind
        self.values.update({f"{name}.{key}": value for key, value in instance.members.items()})
        self.derived.update(f"{name}.{key}" for key in instance.members)

    def instance(self, name: str) -> Instance | None:
        """The object in this variable, if the answer has left something in it."""
        known = (key for key in self.derived if key.startswith(f"{name}.") and key in self.values)
        members = {key[len(name) + 1 :]: self.values[key] for key in known}
        return Instance(self.kinds.get(name) or type(self.look_up(ast.Name(name))), members) if members else None

    def follow(self, function: FunctionType, args: list[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def fail(self, error: type[BaseException]) -> None:
        if self.touched:
            raise Death(error)
        self.stop()

    def truth(self, node: ast.AST) -> bool | None:
        value = self.evaluate(node)
        return bool(value) if is_known(value) else None

    def items(self, node: ast.AST) -> list[Any] | None:
        items = self._apply(lambda whole: list(itertools.islice(whole, _MOST_ITEMS + 1)), self.evaluate(node))
        return items if is_known(items) and len(items) <= _MOST_ITEMS else None

    def assign(self, target: ast.AST, value: Any) -> None:
        if isinstance(value, Instance):
            self.hold(spelling(target), value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            is_plain = not any(isinstance(each, ast.Starred) for each in target.elts)
            parts = self._apply(list, value) if is_plain else UNKNOWN
            if is_known(parts) and len(parts) != len(target.elts):
                self.fail(ValueError)
            for part, item in zip(target.elts, parts if is_known(parts) else itertools.repeat(UNKNOWN)):
                self.assign(getattr(part, "value", part) if isinstance(part, ast.Starred) else part, item)
        elif isinstance(target, ast.Subscript):
            # An environment variable has to be a string.
            if spelling(target.value).endswith("environ") and value is None:
                self.fail(TypeError)
            self.values[spelling(target.value)] = UNKNOWN
        else:
            name = spelling(target)
            self.values[name] = value
            (self.derived.add if self.touched else self.derived.discard)(name)

    def look_up(self, node: ast.AST) -> Any:
        """The program's own object of this name, found without running any of its code."""
        if isinstance(node, ast.Attribute):
            kind = self.kinds.get(spelling(node.value))
            found = values.attribute(kind or self.look_up(node.value), node.attr)
            return MethodType(found, kind) if kind and type(found) is FunctionType else found
        if not isinstance(node, ast.Name) or node.id in self.values:
            return UNKNOWN
        if isinstance(self.home, dict):
            return self.home.get(node.id, UNKNOWN)
        is_local = node.id in (*self.home.f_code.co_varnames, *self.home.f_code.co_cellvars)
        return Scope(self.home).variable(node.id, "local" if is_local else "name")

    def evaluate(self, node: Any) -> Any:
        if node is self.call:
            self.touched = True
            return self.answer
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, (ast.Name, ast.Attribute)):
            return self._named(node)
        if isinstance(node, ast.Call):
            return self._called(node)
        if isinstance(node, (ast.Await, ast.NamedExpr)) or type(node).__name__ == "Index":
            value = self.evaluate(node.value)
            if isinstance(node, ast.NamedExpr):
                self.assign(node.target, value)
            return value
        if isinstance(node, (ast.BoolOp, ast.IfExp)):
            return self._chosen(node)
        if isinstance(node, (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)):
            return self._collected(node)
        if isinstance(node, ast.Lambda):
            return UNKNOWN
        if isinstance(node, ast.Slice):
            return self._apply(slice, *(each and self.evaluate(each) for each in (node.lower, node.upper, node.step)))
        parts = [self.evaluate(each) for each in ast.iter_child_nodes(node) if _is_operand(each)]
        return self._combined(node, parts)

    def _combined(self, node: Any, parts: list[Any]) -> Any:
        if isinstance(node, (ast.List, ast.Tuple)) and not any(isinstance(each, ast.Starred) for each in node.elts):
            return parts if isinstance(node, ast.List) else tuple(parts)
        if isinstance(node, ast.Dict) and not parts:
            return {}
        if isinstance(node, ast.Subscript):
            is_any_item = not is_known(parts[1]) and not isinstance(node.slice, ast.Slice) and parts[0] in ([], {})
            return self._apply(operator.getitem, parts[0], 0 if is_any_item else parts[1])
        symbol = type(node.ops[0] if isinstance(node, ast.Compare) and len(parts) == 2 else getattr(node, "op", None))
        if symbol in (ast.Div, ast.FloorDiv) and not is_known(parts[0]) and parts[1] == 0:
            self.fail(ZeroDivisionError)
        if symbol in (ast.In, ast.NotIn) and parts[1] in ([], "", b""):
            return symbol is ast.NotIn
        if symbol in (ast.Mult, ast.Div, ast.Sub, ast.USub) and [] in parts:
            # Arithmetic on an empty array.
            return []
        return self._apply(_OPERATORS[symbol], *parts) if symbol in _OPERATORS else UNKNOWN

    def _named(self, node: ast.Name | ast.Attribute) -> Any:
        name = spelling(node)
        self.touched |= name in self.derived
        if name in self.values and not name.startswith("."):
            return self.values[name]
        if isinstance(node, ast.Attribute) and is_known(owner := self.evaluate(node.value)):
            if owner is None:
                self.fail(AttributeError)
            # A list may stand for an array, and a record has only some of its attributes.
            if isinstance(owner, list) and node.attr in _FUNCTIONS:
                return lambda *args, **kwargs: _FUNCTIONS[node.attr](owner)
            return UNKNOWN if node.attr.startswith("_") else getattr(owner, node.attr, UNKNOWN)
        found = self.look_up(node)
        if found is UNBOUND and name in self.derived:
            self.fail(NameError)
        if type(found) in (list, dict, set) and not found:
            return self.values.setdefault(name, type(found)())
        return found if type(found) in _SCALARS or any(found is each for each in (int, float, str)) else UNKNOWN

    def _called(self, node: ast.Call) -> Any:
        outer, self.touched = self.touched, self.steered
        try:
            function, name = self.evaluate(node.func), spelling(node.func).rpartition(".")[2]
            args = [self.evaluate(each) for each in node.args]
            kwargs = {str(each.arg): self.evaluate(each.value) for each in node.keywords}
            return self._result(node, function, name, args, kwargs)
        finally:
            self.touched |= outer

    def _result(self, node: ast.Call, function: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name == "open" and self.empties_files and not any(each in ("w", "a", "wb") for each in args[1:]):
            self.touched = True
            return io.StringIO()
        if name in ("exit", "quit", "_exit"):
            # An exit that follows real work is the end of the program's own path for a CPU.
            self.stop() if self.worked else self.fail(SystemExit)
        own = self.look_up(node.func)
        plain = own.__func__ if type(own) is MethodType else own
        if type(plain) is FunctionType and frames.owner_of_file(plain.__code__.co_filename) == frames.USER:
            self.worked |= not _SHOWS.search(name)
            receiver = None if plain is own else self.instance(spelling(getattr(node.func, "value", node)))
            given = args if plain is own else [receiver or UNKNOWN, *args]
            self.touched |= receiver is not None
            return self._forgetting(node, self.follow(plain, given, kwargs) if self.touched else UNKNOWN)
        is_method_of_unknown = isinstance(node.func, ast.Attribute) and own is UNKNOWN
        if not callable(function) and (name not in _FUNCTIONS or is_method_of_unknown):
            self.worked |= not _SHOWS.search(name)
            return UNKNOWN if _SHOWS.search(name) else self._forgetting(node, UNKNOWN)
        if name in ("read_csv", "loadtxt", "parse") and self.empties_files:
            args, self.touched = [io.StringIO()], True
        if name in ("append", "extend", "sort") and callable(function):
            return function(*args) if name == "append" else self._forgetting(node, None, name == "extend")
        if any(each in ([], ()) for each in args):
            # Nothing is there for a key or a filter to be called on.
            kwargs = {key: value for key, value in kwargs.items() if key == "default"}
            args = [args[0] if is_known(args[0]) or name not in ("map", "filter") else bool, *args[1:]]
        result = self._apply(function if callable(function) else _FUNCTIONS[name], *args, **kwargs)
        return self._apply(list, result) if name in ("map", "filter", "zip", "enumerate", "reversed") else result

    def _forgetting(self, node: ast.Call, result: Any, fills_owner: bool = False) -> Any:
        """A call that cannot be followed may fill the containers that it is given."""
        for given in [getattr(node.func, "value", node)] if fills_owner else node.args:
            if isinstance(self.values.get(spelling(given)), (list, dict, set)) and spelling(given) not in self.derived:
                self.values[spelling(given)] = UNKNOWN
        return result

    def _chosen(self, node: ast.BoolOp | ast.IfExp) -> Any:
        if isinstance(node, ast.IfExp):
            truth = self.truth(node.test)
            return UNKNOWN if truth is None else self.evaluate(node.body if truth else node.orelse)
        value, is_certain = UNKNOWN, True
        for part in node.values:
            value = self.evaluate(part)
            if is_known(value) and bool(value) is isinstance(node.op, ast.Or):
                return value
            is_certain &= is_known(value)
        return value if is_certain else UNKNOWN

    def _collected(self, node: Any) -> Any:
        def rounds(loops: list[ast.comprehension]) -> Iterator[bool]:
            """Assigns each round's variables, and yields whether that round is certain."""
            if not loops:
                yield True
                return
            items = self.items(loops[0].iter)
            for item in [UNKNOWN] if items is None else items:
                self.assign(loops[0].target, item)
                truths = list(itertools.takewhile(lambda truth: truth is not False, map(self.truth, loops[0].ifs)))
                if len(truths) == len(loops[0].ifs):
                    yield from (each and items is not None and all(truths) for each in rounds(loops[1:]))

        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        found = [(is_certain, [self.evaluate(each) for each in parts][-1]) for is_certain in rounds(node.generators)]
        if isinstance(node, ast.DictComp):
            return UNKNOWN if found else {}
        return [item for _, item in found] if all(is_certain for is_certain, _ in found) else UNKNOWN

    def _apply(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        if not all(map(is_known, given)):
            return UNKNOWN
        try:
            return function(iter(args[0]), *args[1:]) if function is next else function(*args, **kwargs)
        except Exception as error:
            # Our lists stand for arrays and for what is unknown too, so a wrong type says little.
            is_ours = isinstance(error, (TypeError, AttributeError)) and not any(each is None for each in given)
            if self.touched and not is_ours:
                raise Death(type(error)) from None
            return UNKNOWN


def _is_operand(node: ast.AST) -> bool:
    return isinstance(node, (ast.expr, ast.Slice)) or type(node).__name__ == "Index"
