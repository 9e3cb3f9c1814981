"""Whether a failure follows from an answer that the program was given.

The source is read twice, with the answer and with its opposite. The failure follows if only the answer forces a branch
that the traceback runs through, picks a function or class in the traceback, or gives a name the value that the error
is about. Nothing is run, and the result only ever decides whether a hint is shown.
"""

from __future__ import annotations

import ast
import operator
import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ...introspection import frames
from .outline import Condition, Flow, Outline, Step, name_of, own_nodes

_UNKNOWN, _UNSET = object(), object()
_MOST_FRAMES = 100
# How many times a value is followed to a name that is assigned further up, or in another file.
_ROUNDS = 4
_CONVERSIONS = {"device": str, "set_device": str, "str": str, "bool": bool}
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}


class Answer(NamedTuple):
    file: str
    line: int
    name: str | None
    """The function or attribute that gave it. None is for an import, or a search for a module."""
    given: object
    opposite: object


class Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error
        self._trace = list(traceback.walk_tb(error.__traceback__))[-_MOST_FRAMES:]
        self._outlines: dict[str, Outline] = {}

    @cached_property
    def _steps(self) -> list[tuple[Outline, Step]]:
        """The statements that were running, in the user's code and in libraries."""
        places = [(frame.f_code.co_filename, line) for frame, line in self._trace if _is_editable(frame)]
        found = ((self._outline(file), self._outline(file).at(line or 0)) for file, line in places)
        return [(outline, step) for outline, step in found if step is not None]

    @property
    def is_deliberate(self) -> bool:
        """Whether the program raised the error itself. Where there is no source, it is taken to have."""
        if not self._trace or not _is_editable(self._trace[-1][0]):
            return False
        frame, line = self._trace[-1]
        step = self._outline(frame.f_code.co_filename).at(line or 0)
        return step is None or isinstance(step.statement, (ast.Raise, ast.Assert))

    def follows_from(self, answer: Answer) -> bool:
        outlines = list(dict.fromkeys([self._outline(answer.file), *(outline for outline, _ in self._steps)]))
        reading = _Reading(answer, outlines)
        # A missing file further in would be missed by the other branch too.
        is_local = isinstance(self.error, OSError)
        for outline, step in self._steps[-1:] if is_local else self._steps:
            is_last = step is self._steps[-1][1]
            conditions = [*step.conditions, *self._own_conditions(step, is_last)]
            if any(reading.forces(outline, each) and not _is_in_both_arms(step, each) for each in conditions):
                return True
            if is_last and any(reading.gives(outline, name, value) for name, value in self._bad_values(step)):
                return True
        return not is_local and not self._running.isdisjoint(reading.picked())

    def stops_otherwise(self, answer: Answer) -> bool:
        """Whether the opposite answer leads to a `raise`, an exit or a failing `assert` in the file that asked."""
        outline = self._outline(answer.file)
        reading = _Reading(answer._replace(given=answer.opposite, opposite=answer.given), [outline])
        for statement, conditions, _ in outline.steps:
            if isinstance(statement, ast.Assert) and reading.forces(outline, Condition(statement.test, False, ())):
                return True
            if _stops(statement) and any(reading.forces(outline, each) for each in conditions):
                return True
        return False

    def has_two_arms(self, answer: Answer) -> bool:
        """Whether the statement that asked has something else to do with the opposite answer."""
        step = self._outline(answer.file).at(answer.line)
        if step is None:
            return False
        statement = step.statement
        if isinstance(statement, ast.If):
            return bool(statement.orelse) or isinstance(statement.body[-1], ast.Return)
        return any(isinstance(node, ast.IfExp) for node in own_nodes(statement))

    def passes(self, file: str) -> bool:
        return any(frame.f_code.co_filename == file for frame, _ in self._trace)

    @cached_property
    def _running(self) -> set[str]:
        """The names of the functions in the traceback, and of their classes."""
        running = [frame for frame, _ in self._trace if _is_editable(frame)]
        classes = (type(frame.f_locals["self"]).__name__ for frame in running if "self" in frame.f_locals)
        return {*(frame.f_code.co_name for frame in running), *classes}

    def _own_conditions(self, step: Step, is_last: bool) -> Iterable[Condition]:
        if isinstance(step.statement, ast.Assert) and is_last and isinstance(self.error, AssertionError):
            yield Condition(step.statement.test, False, ())
        for node in own_nodes(step.statement):
            for arm, condition in _arms(node):
                if self._running & (_names([arm]) - _names(condition.other_arm)):
                    yield condition._replace(other_arm=())

    def _bad_values(self, step: Step) -> Iterable[tuple[str, object]]:
        """Each name that the error may be about, with the value that it would have to have."""
        error, names = self.error, set(map(name_of, own_nodes(step.statement)))
        if isinstance(error, (TypeError, AttributeError)) and "'NoneType'" in str(error):
            return ((name, None) for name in names)
        if isinstance(error, (NameError, AttributeError)):
            return ((name, None) for name in re.findall(r"'(\w+)'", str(error))[-1:])
        values = error.args[:1] if isinstance(error, KeyError) else [0] if isinstance(error, ZeroDivisionError) else []
        return ((name, value) for name in names for value in values)

    def _outline(self, file: str) -> Outline:
        if file not in self._outlines:
            self._outlines[file] = Outline(file)
        return self._outlines[file]


class _Reading:
    """The values of the names that depend on one answer. A `world` is 0 with the answer, and 1 with its opposite."""

    def __init__(self, answer: Answer, outlines: list[Outline]) -> None:
        self._answer = answer
        self._values: dict[tuple[str, str], list[object]] = {}
        parameters = {name: names for outline in outlines for name, names in outline.parameters.items()}
        flows = [(outline, flow) for outline in outlines for flow in outline.flows(parameters) if flow.name]
        self._flows = flows
        self._initial = {
            _key(outline, flow.name): flow.value.value
            for outline, flow in reversed(flows)
            if isinstance(flow.value, ast.Constant) and not flow.conditions
        }
        for _ in range(_ROUNDS):
            before = {key: list(values) for key, values in self._values.items()}
            for outline, flow in flows:
                self._follow(outline, flow)
            if before == self._values:
                break

    def forces(self, outline: Outline, condition: Condition) -> bool:
        given, opposite = (self._truth(outline, condition.test, world) for world in (0, 1))
        return given is condition.holds and opposite is not given

    def gives(self, outline: Outline, name: str, value: object) -> bool:
        """Whether the name has this value only with the answer. A name that is not set counts as None."""
        values = self._values.get(_key(outline, name), (_UNKNOWN, _UNKNOWN))
        given, opposite = (None if each is _UNSET else each for each in values)
        return bool(given == value != opposite)

    def picked(self) -> Iterator[str]:
        """The functions and classes that are kept for later only with the answer, as in `f = fast if gpu else slow`."""
        for outline, flow in self._flows:
            for arm, condition in (*((flow.value, each) for each in flow.conditions), *_arms(flow.value)):
                name = name_of(arm.func if isinstance(arm, ast.Call) else arm)
                is_a_choice = condition.other_arm and self.forces(outline, condition)
                if is_a_choice and not isinstance(arm, ast.Constant) and name not in _names(condition.other_arm):
                    yield name

    def _follow(self, outline: Outline, flow: Flow) -> None:
        values = [
            _UNSET
            if any(self._truth(outline, test, world) is (not holds) for test, holds, _ in flow.conditions)
            else self._value(outline, flow.value, world)
            for world in (0, 1)
        ]
        if values[0] != values[1]:
            key = _key(outline, flow.name)
            known = self._values.setdefault(key, [self._initial.get(key, _UNSET)] * 2)
            known[:] = [old if new is _UNSET else new for old, new in zip(known, values)]

    def _truth(self, outline: Outline, node: ast.AST, world: int) -> bool | None:
        value = self._value(outline, node, world)
        return None if value is _UNKNOWN else bool(value)

    def _value(self, outline: Outline, node: ast.AST, world: int) -> Any:
        if self._is_the_question(outline, node):
            answer = (self._answer.given, self._answer.opposite)[world]
            # find_spec() says no with None.
            return answer or None if self._answer.name is None and isinstance(node, ast.Call) else answer
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
            items = [self._value(outline, item, world) for item in node.elts]
            return _UNKNOWN if _UNKNOWN in items else items
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            truth = self._truth(outline, node.operand, world)
            return _UNKNOWN if truth is None else not truth
        if isinstance(node, ast.BoolOp):
            deciding, truths = isinstance(node.op, ast.Or), [self._truth(outline, each, world) for each in node.values]
            return deciding if deciding in truths else _UNKNOWN if None in truths else not deciding
        if isinstance(node, ast.IfExp):
            truth = self._truth(outline, node.test, world)
            return _UNKNOWN if truth is None else self._value(outline, node.body if truth else node.orelse, world)
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            sides = [self._value(outline, side, world) for side in (node.left, node.comparators[0])]
            return _apply(_COMPARISONS[type(node.ops[0])], sides)
        if isinstance(node, ast.Call):
            return self._result(outline, node, world)
        if isinstance(node, ast.Attribute) and node.attr == "type":
            return _apply(lambda name: name.partition(":")[0], [self._value(outline, node.value, world)])
        return self._named(outline, name_of(node), world)

    def _result(self, outline: Outline, call: ast.Call, world: int) -> object:
        name = name_of(call.func)
        if name in _CONVERSIONS and call.args:
            return _apply(_CONVERSIONS[name], [self._value(outline, call.args[0], world)])
        if name == "startswith" and isinstance(call.func, ast.Attribute):
            return _apply(str.startswith, [self._value(outline, each, world) for each in (call.func.value, *call.args)])
        return self._named(outline, f"{name}()", world)

    def _named(self, outline: Outline, name: str, world: int) -> object:
        value = self._values.get(_key(outline, name), (_UNKNOWN, _UNKNOWN))[world]
        return _UNKNOWN if value is _UNSET else value

    def _is_the_question(self, outline: Outline, node: Any) -> bool:
        file, line, name, _, _ = self._answer
        if outline.file != file or not getattr(node, "lineno", 0) <= line <= getattr(node, "end_lineno", 0):
            return False
        asked = name_of(node.func if isinstance(node, ast.Call) else node)
        return isinstance(node, ast.stmt) or asked == (name or "find_spec")


def _stops(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assert):
        return isinstance(statement.test, ast.Constant) and not statement.test.value
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(statement, ast.Raise) or (isinstance(call, ast.Call) and name_of(call.func) in ("exit", "quit"))


def _key(outline: Outline, name: str) -> tuple[str, str]:
    # A library's function may be called from anywhere.
    return "" if name.endswith("()") else outline.realm, name


def _apply(function: Any, values: list[object]) -> object:
    try:
        return _UNKNOWN if _UNKNOWN in values else function(*values)
    except (TypeError, AttributeError):
        return _UNKNOWN


def _is_editable(frame: Any) -> bool:
    return frames.owner(frame) >= frames.LIBRARY


def _arms(node: ast.AST) -> Iterator[tuple[ast.AST, Condition]]:
    if isinstance(node, ast.IfExp):
        yield node.body, Condition(node.test, True, [node.orelse])
        yield node.orelse, Condition(node.test, False, [node.body])


def _names(nodes: Sequence[ast.AST]) -> set[str]:
    return {name_of(each) for node in nodes for each in ast.walk(node) if isinstance(each, (ast.Name, ast.Attribute))}


def _is_in_both_arms(step: Step, condition: Condition) -> bool:
    """With `train("cuda")` in one arm and `train("cpu")` in the other, a failure in `train` says nothing."""
    called = {name_of(node.func) for node in own_nodes(step.statement) if isinstance(node, ast.Call)}
    return bool(called) and not isinstance(step.statement, ast.Raise) and called <= _names(condition.other_arm)
