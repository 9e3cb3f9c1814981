"""Reads a module's `try: import x` with its flags, and finds the tests of a flag that only a yes survives."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from . import instructions
from .graph import Graph, graph_of
from .lookahead import MISREAD


class Imported(NamedTuple):
    """The value of `__import__(module, fromlist=names, level=level)`, and then of its `attributes` in turn."""

    module: str
    names: tuple[str, ...]
    level: int
    attributes: tuple[str, ...] = ()


class OptionalImport(NamedTuple):
    """`on_success` has the variables that the block would set, from the import on, each a constant or Imported."""

    on_success: dict[str, Any]
    set_on_failure: set[str]
    # Those of the variables of which some test ends in an error, and those of which every test does.
    insisted_on: set[str]
    never_optional: set[str]


def read(frame: FrameType) -> OptionalImport | None:
    """For a frame that is importing under `try` at a module's top level, if the module insists on the result."""
    try:
        graph = graph_of(frame.f_code)
        start = graph.in_progress(frame.f_lasti)
        if frame.f_code.co_name != "<module>" or graph.operations[start].kind != "import":
            return None
        if start not in graph.handlers:
            return None
        on_failure = set(_stored_by_handler(graph, graph.handlers[start]))
        on_success = dict(_bindings(graph, start - 2))
        tests: dict[str, set[bool]] = {name: set() for name in on_success}
        for code in instructions.nested(frame.f_code):
            if not tests.keys().isdisjoint(code.co_names):
                for name, insists in _tests(graph_of(code), on_success, frame.f_globals):
                    tests[name].add(insists)
    except MISREAD:
        return None
    insisted_on = {name for name, kinds in tests.items() if True in kinds}
    never_optional = {name for name in tests if tests[name] == {True}}
    return OptionalImport(on_success, on_failure, insisted_on, never_optional) if insisted_on else None


def raised_if_false(frame: FrameType) -> type[Exception] | None:
    """The error that the frame goes straight on to raise, if the value that it is testing is false."""
    try:
        graph = graph_of(frame.f_code)
        index = _next_step(graph, graph.in_progress(frame.f_lasti), False)
        return None if index is None else _raised(graph, index, frame.f_globals)
    except MISREAD:
        return None


def _bindings(graph: Graph, index: int) -> Iterator[tuple[str, Any]]:
    """Follows the `try` block and its `else` for as long as they only import and store constants."""
    stack: list[Any] = []
    handler, is_inside = graph.handlers[index + 2], True
    while index < len(graph.operations):
        kind, argument, target, _ = graph.operations[index]
        is_inside = is_inside and graph.handlers.get(index) == handler
        if kind == "const":
            stack.append(argument)
        elif kind == "import" and is_inside:
            names, level = stack.pop(), stack.pop()
            stack.append(Imported(argument, names or (), level))
        elif kind == "import_from":
            stack.append(stack[-1]._replace(attributes=(*stack[-1].attributes, argument)))
        elif kind == "copy":
            stack.append(stack[-argument])
        elif kind == "swap":
            stack[-1], stack[-argument] = stack[-argument], stack[-1]
        elif kind == "pop":
            stack.pop()
        elif kind == "store":
            yield argument[0], stack.pop()
        elif kind not in ("pop_block", "jump"):
            return
        index = target if kind == "jump" and target is not None else index + 1
        if index in graph.joins:
            return


def _stored_by_handler(graph: Graph, start: int) -> Iterator[str]:
    for kind, argument, _, _ in graph.operations[start:]:
        if kind == "handled":
            return
        if kind == "store":
            yield argument[0]


def _tests(graph: Graph, names: Mapping[str, object], known: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """Each use of one of the names as a condition or a value, and whether None or False there ends in an error."""
    for index, (kind, argument, _, _) in enumerate(graph.operations):
        if kind == "load" and argument[0] in names and argument[1] != "local":
            following = _next_step(graph, index + 1, None if isinstance(names[argument[0]], Imported) else False)
            if following is not None:
                yield argument[0], _raised(graph, following, {**known, **dict.fromkeys(names)}) is not None
            elif _may_be_asked(graph, index + 1):
                yield argument[0], False


def _may_be_asked(graph: Graph, index: int) -> bool:
    """Whether the value just loaded is compared, or goes where a test of it would be out of sight."""
    kinds = [operation.kind for operation in graph.operations[index : index + 2]]
    for loaded, (kind, count, _, _) in enumerate(graph.operations[index:]):
        # As in `all((first, second))`.
        if kind == "build" and count > loaded:
            return True
        if kind != "load":
            break
    return kinds == ["const", "compare"] or kinds[0] in ("store", "return", "compare", "not", "bool", "copy", "branch")


def _next_step(graph: Graph, index: int, value: Any) -> int | None:
    """Where the branch that begins at `index` goes for `value`, or None if no branch begins there."""
    while True:
        kind, argument, target, _ = graph.operations[index]
        following = graph.operations[index + 1] if kind == "const" else None
        if following and following.kind == "compare" and following.argument in ("is", "is not", "==", "!="):
            if not (argument is None or isinstance(argument, bool)):
                return None
            value, index = (value is argument) == (following.argument in ("is", "==")), index + 1
        elif kind in ("not", "bool"):
            value = bool(value) == (kind == "bool")
        elif kind == "branch" and not argument[1]:
            jumps = {"TRUE": value, "FALSE": not value, "NONE": value is None, "NOT_NONE": value is not None}
            return target if jumps.get(argument[0]) else index + 1
        else:
            return None
        index += 1


def _raised(graph: Graph, index: int, known: Mapping[str, Any]) -> type[Exception] | None:
    """The error at the end of the straight path from `index`. Tests of other flags that are off are passed too."""
    error: type[Exception] = Exception
    for _ in graph.operations:
        kind, argument, target, _ = graph.operations[index]
        value = argument if kind == "const" else None
        if kind == "load" and argument[1] != "local":
            value = known.get(argument[0], getattr(builtins, argument[0], False))
            is_off = value is None or (isinstance(value, int) and value == 0)
            if is_off and (following := _next_step(graph, index + 1, None if value is None else False)) is not None:
                index = following
                continue
        if isinstance(value, type) and issubclass(value, Exception):
            error = value
        if kind == "raise":
            return error
        if kind in ("return", "yield", "store", "store_attribute") or (target is not None and kind != "jump"):
            return None
        index = index + 1 if target is None else target
    return None
