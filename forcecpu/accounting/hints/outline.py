"""A source file's statements, each with the conditions under which it runs."""

from __future__ import annotations

import ast
import linecache
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...introspection import frames
from .. import text

_LARGEST_FILE = 2 << 20
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LEAVING = (ast.Return, ast.Raise, ast.Continue)


class Condition(NamedTuple):
    test: ast.AST
    """An expression, or a statement of a `try`, which is true if it succeeds."""
    holds: bool
    other_arm: Sequence[ast.AST]


class Step(NamedTuple):
    statement: ast.stmt
    conditions: tuple[Condition, ...]
    function: str


class Flow(NamedTuple):
    """A value that reaches a variable, an attribute, a key or a parameter of this name, or `function()`."""

    name: str
    value: ast.AST
    conditions: tuple[Condition, ...]


class Outline:
    def __init__(self, file: str) -> None:
        self.file = file
        # Names are not resolved, so they are taken for the same only within the user's code or one library.
        is_users = frames.owner_of_file(file) == frames.USER
        self.realm = "" if is_users else text.short_path(file).replace("\\", "/").partition("/")[0]
        self.steps = list(_steps(_parse(file), (), ""))
        self.parameters = dict(_signatures(self.steps))

    def at(self, line: int) -> Step | None:
        """The innermost statement that holds the line."""
        holding = [step for step in self.steps if step.statement.lineno <= line <= (step.statement.end_lineno or 0)]
        return holding[-1] if holding else None

    def flows(self, parameters: dict[str, list[str]]) -> Iterator[Flow]:
        for statement, conditions, function in self.steps:
            if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                yield from (Flow(name_of(target), statement.value, conditions) for target in targets)
            elif isinstance(statement, ast.Return) and statement.value is not None:
                # A property is read without a call.
                yield from (Flow(name, statement.value, conditions) for name in (f"{function}()", function))
            elif isinstance(statement, (ast.Import, ast.ImportFrom)):
                for alias in statement.names:
                    yield Flow(alias.asname or alias.name.partition(".")[0], alias, conditions)
            for node in own_nodes(statement):
                if isinstance(node, ast.Call):
                    passed = [*zip(parameters.get(name_of(node.func), ()), node.args)]
                    passed += [(keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg]
                    yield from (Flow(name, value, ()) for name, value in passed)
                elif isinstance(node, ast.Dict):
                    yield from (Flow(name_of(key), value, ()) for key, value in zip(node.keys, node.values))


def name_of(node: ast.AST | None) -> str:
    """The last name of `x`, `a.x` or `a["x"]`."""
    if isinstance(node, ast.Subscript):
        # Python 3.8 has a node of its own round the key.
        node = getattr(node.slice, "value", None) if type(node.slice).__name__ == "Index" else node.slice
        return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
    if isinstance(node, ast.Constant):
        return str(node.value)
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def own_nodes(statement: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without those of the statements inside it."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, (ast.expr, ast.withitem)):
            yield from ast.walk(child)


def _parse(file: str) -> list[ast.stmt]:
    source = "".join(linecache.getlines(file))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source).body if len(source) <= _LARGEST_FILE else []
    except (SyntaxError, ValueError):
        return []


def _steps(body: list[ast.stmt], conditions: tuple[Condition, ...], function: str) -> Iterator[Step]:
    for statement in body:
        yield Step(statement, conditions, function)
        if isinstance(statement, ast.If):
            arms = ((True, statement.body, statement.orelse), (False, statement.orelse, statement.body))
            for holds, arm, other in arms:
                yield from _steps(arm, (*conditions, Condition(statement.test, holds, other)), function)
            if isinstance(statement.body[-1], _LEAVING):
                conditions = (*conditions, Condition(statement.test, False, statement.body))
        elif isinstance(statement, ast.Try):
            for holds, arm in (
                (True, statement.body + statement.orelse),
                *((False, h.body) for h in statement.handlers),
            ):
                tried = (Condition(each, holds, ()) for each in statement.body)
                yield from _steps(arm, (*conditions, *tried), function)
            yield from _steps(statement.finalbody, conditions, function)
        else:
            inner = statement.name if isinstance(statement, _FUNCTIONS) else function
            for field in ("body", "orelse"):
                yield from _steps(getattr(statement, field, []), conditions, inner)


def _signatures(steps: list[Step]) -> Iterator[tuple[str, list[str]]]:
    for statement, _, _ in steps:
        inits = (each for each in getattr(statement, "body", ()) if getattr(each, "name", "") == "__init__")
        function = next(inits, None) if isinstance(statement, ast.ClassDef) else statement
        if isinstance(function, _FUNCTIONS) and isinstance(statement, (ast.ClassDef, *_FUNCTIONS)):
            yield statement.name, [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
