"""Finds out whether a program would die of an empty answer, by going through its source with that answer.

A missing tool often raises nothing: a shell gives no output, and GPUtil an empty list. The program fails some lines
later, or does not. None of its code is run: what follows from the answer is worked out on strings and lists of our own.
"""

from __future__ import annotations

import ast
import builtins
import linecache
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from types import FrameType, FunctionType
from typing import Any

from ..introspection import frames, handlers
from ..introspection.lookahead import MISREAD
from ..introspection.scope import UNKNOWN
from ..kernels.loading import fallbacks
from .expressions import Death, Expressions, Record, is_known, spelling

__all__ = ["Record", "dies"]

_MOST_CALLERS = 5
_MOST_DEPTH = 3
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class _Leaves(Exception):
    """A `return`, `break` or `continue`, or an end that has nothing to do with the answer."""

    def __init__(self, statement: ast.AST | None, value: Any = UNKNOWN) -> None:
        self.statement, self.value = statement, value


def dies(frame: FrameType, callee: str, answer: object, empties_files: bool = False) -> bool:
    """Whether the program fails if the call of `callee` that `frame` is making returns `answer`."""
    current: FrameType | None = frame
    receiver = None
    for _ in range(_MOST_CALLERS):
        while current is not None and current.f_code.co_name.endswith(("comp>", "expr>")):
            current = current.f_back
        if current is None or frames.owner(current) < frames.LIBRARY:
            return False
        tree = _tree("".join(linecache.getlines(current.f_code.co_filename, current.f_globals)))
        call = _call_in_progress(tree, current.f_lineno, callee)
        if call is None:
            # Without source, whoever takes the output is taken to need it.
            takes_output = empties_files or not isinstance(answer, (int, type(None)))
            return current is frame and takes_output and not fallbacks.is_expected(ValueError)
        rehearsal = _Rehearsal(current, call, answer, empties_files)
        if receiver is not None and isinstance(call.func, ast.Attribute):
            rehearsal.hold(spelling(call.func.value), receiver)
        try:
            answer = rehearsal.result(tree)
        except Death as death:
            return not handlers.is_caught_above(current, death.error)
        except MISREAD:
            # Source that we misread is no reason to stop a program: it gets the truth.
            return False
        callee, current, receiver = current.f_code.co_name, current.f_back, rehearsal.instance("self")
        if callee == "__init__" and receiver is not None:
            callee, answer, receiver = receiver.kind.__name__, receiver, None
        if not is_known(answer) and receiver is None:
            return False
    return False


@lru_cache(maxsize=8)
def _tree(source: str) -> ast.Module:
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError):
        warnings.simplefilter("ignore")
        return ast.parse(source)
    return ast.parse("")


def _call_in_progress(tree: ast.AST, line: int, callee: str) -> ast.Call | None:
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and _spans(node, line)]
    named = [call for call in calls if spelling(call.func).rpartition(".")[2] == callee]
    # Under another name, it is most likely the first call of the line to be made.
    return min(named or calls, key=lambda call: (call.end_lineno, call.end_col_offset), default=None)


def _spans(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= node.end_lineno)


def _holds(nodes: Sequence[ast.AST], wanted: ast.AST) -> bool:
    return any(each is wanted for node in nodes for each in ast.walk(node))


def _has(nodes: Sequence[ast.AST], *kinds: type) -> bool:
    return any(isinstance(each, kinds) for node in nodes for each in ast.walk(node))


class _Rehearsal(Expressions):
    """The statements of one function, from the call on."""

    depth = 0
    # Whether a branch that the answer chose has done more than print, and whether one has stayed in a loop.
    worked = stayed = False

    def result(self, tree: ast.Module) -> Any:
        functions = [node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS) and _holds(node.body, self.call)]
        return self._returned((functions[-1] if functions else tree).body, resuming=True)

    def follow(self, function: FunctionType, args: list[Any], kwargs: dict[str, Any]) -> Any:
        code = function.__code__
        if self.depth >= _MOST_DEPTH:
            return UNKNOWN
        for node in ast.walk(_tree("".join(linecache.getlines(code.co_filename)))):
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                if min([node.lineno, *(each.lineno for each in node.decorator_list)]) == code.co_firstlineno:
                    inner = _Rehearsal(function.__globals__, self.call, self.answer, self.empties_files)
                    inner.depth = self.depth + 1
                    inner.values, inner.touched = dict.fromkeys(code.co_varnames, UNKNOWN), True
                    for name, value in (*zip(code.co_varnames, args), *kwargs.items()):
                        inner.assign(ast.Name(name), value)
                    inner.derived -= {name for name, value in inner.values.items() if not is_known(value)}
                    return inner._returned(node.body)
        return UNKNOWN

    def _returned(self, body: list[ast.stmt], resuming: bool = False) -> Any:
        try:
            self._resume(body) if resuming else self._run(body)
        except _Leaves as leaving:
            return leaving.value
        return UNKNOWN

    def _resume(self, body: list[ast.stmt]) -> None:
        position = next(n for n, statement in enumerate(body) if _holds([statement], self.call))
        statement: Any = body[position]
        blocks = [getattr(statement, field, []) for field in ("body", "orelse", "finalbody")]
        blocks += [part.body for part in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))]
        block = next((each for each in blocks if _holds(each, self.call)), None)
        if block is None:
            self._step(statement)
        elif isinstance(statement, ast.Try) and block is statement.body:
            self._try(statement, self._resume)
        elif isinstance(statement, (ast.For, ast.While)) and block is statement.body:
            self._round(lambda: self._resume(block))
            if isinstance(statement, ast.While):
                self._step(statement)
        else:
            self._resume(block)
        self._run(body[position + 1 :])

    def _run(self, body: list[ast.stmt]) -> None:
        for statement in body:
            self._step(statement)

    def _step(self, node: Any) -> None:
        self.touched = self.steered
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
            value = self.evaluate(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self.assign(target, value)
        elif isinstance(node, ast.AugAssign):
            self.assign(node.target, self.evaluate(ast.BinOp(node.target, node.op, node.value)))
        elif isinstance(node, ast.Expr):
            self.evaluate(node.value)
        elif isinstance(node, ast.Return):
            value = None if node.value is None else self.evaluate(node.value)
            raise _Leaves(node, value if self.touched else UNKNOWN)
        elif isinstance(node, (ast.Break, ast.Continue)):
            raise _Leaves(node)
        elif isinstance(node, ast.Raise):
            self.fail(self._error(getattr(node.exc, "func", node.exc)))
        elif isinstance(node, ast.Assert):
            if self.truth(node.test) is False:
                self.fail(AssertionError)
        elif isinstance(node, (ast.With, ast.AsyncWith)):
            for item in node.items:
                value = self.evaluate(item.context_expr)
                if item.optional_vars is not None:
                    self.assign(item.optional_vars, value)
            self._run(node.body)
        elif isinstance(node, ast.Try):
            self._try(node, self._run)
        elif isinstance(node, ast.If):
            self._if(node)
        elif isinstance(node, ast.For):
            self._for(node)
        elif isinstance(node, ast.While):
            self._while(node)

    def stop(self) -> None:
        raise _Leaves(None)

    def _if(self, node: ast.If) -> None:
        truth = self.truth(node.test)
        if truth is None:
            return self._perhaps(node.body, node.orelse)
        taken, skipped = (node.body, node.orelse) if truth else (node.orelse, node.body)
        if self.touched:
            self._depends(skipped)
            self.stayed |= _has(skipped, ast.Break, ast.Return)
        # What follows a skipped `return` is the other arm.
        with self._steering(self.touched, lasting=self.touched and _has(skipped[-1:], ast.Return)):
            self._run(taken)

    def _for(self, node: ast.For) -> None:
        items = self.items(node.iter)
        if items is None:
            self.assign(node.target, UNKNOWN)
            return self._perhaps(node.body, node.orelse)
        touched = self.touched
        if touched:
            self._depends(node.body)
            self.stayed |= _has(node.body, ast.Return)
        with self._steering(touched, lasting=touched and _has(node.body, ast.Return)):
            for item in items:
                self.touched = touched
                self.assign(node.target, item)
                if not self._round(lambda: self._run(node.body)):
                    return None
            self._run(node.orelse)

    def _while(self, node: ast.While) -> None:
        """A program that waits for a GPU to appear would wait for ever."""
        if self.truth(node.test) is not False:
            sleeps = any(spelling(each).endswith("sleep") for each in ast.walk(node))
            if self.truth(node.test) and (self.stayed or (self.touched and sleeps)):
                raise Death(KeyboardInterrupt)
            self._perhaps(node.body)

    def _round(self, run: Any) -> bool:
        """One round of a loop, and whether another may follow."""
        try:
            run()
        except _Leaves as leaving:
            if not isinstance(leaving.statement, (ast.Break, ast.Continue)):
                raise
            self.stayed &= isinstance(leaving.statement, ast.Continue)
            return isinstance(leaving.statement, ast.Continue)
        return True

    def _try(self, node: ast.Try, run: Any) -> None:
        try:
            run(node.body)
        except Death as death:
            handler = next((each for each in node.handlers if self._catches(each.type, death.error)), None)
            if handler is None:
                raise
            self._depends(node.body)
            with self._steering(True):
                self._run(handler.body)
        else:
            self._run(node.orelse)
        self._run(node.finalbody)

    def _catches(self, caught: ast.AST | None, error: type[BaseException]) -> bool:
        if isinstance(caught, ast.Tuple):
            return any(self._catches(each, error) for each in caught.elts)
        names = [each.__name__ for each in error.__mro__]
        return error is not KeyboardInterrupt and (caught is None or spelling(caught).rpartition(".")[2] in names)

    def _error(self, raised: ast.AST | None) -> type[BaseException]:
        name = spelling(raised).rpartition(".")[2] if raised else "Exception"
        for error in (self.look_up(raised) if raised else None, getattr(builtins, name, None)):
            if isinstance(error, type) and issubclass(error, BaseException):
                return error
        return type(name, (Exception,), {})

    def _perhaps(self, *arms: list[ast.stmt]) -> None:
        """A condition that cannot be told. A failure in either arm counts, and what they assign is forgotten."""
        values, steered, stayed = self.values, self.steered, self.stayed
        for arm in arms:
            self.values, self.steered = dict(values), False
            with suppress(_Leaves):
                self._run(arm)
        self.values, self.steered, self.stayed = values, steered, stayed
        self.values.update(dict.fromkeys(_changed([each for arm in arms for each in arm]), UNKNOWN))

    def _depends(self, skipped: list[ast.stmt]) -> None:
        """A variable that is left as it was, as a list that a loop would have filled, follows from the answer."""
        self.derived.update(_changed(skipped))

    @contextmanager
    def _steering(self, steered: bool, lasting: bool = False) -> Iterator[None]:
        before, self.worked = self.steered, self.worked and self.steered
        self.steered |= steered
        try:
            yield
        finally:
            self.steered = before or lasting


def _changed(statements: list[ast.stmt]) -> Iterator[str]:
    for node in (each for statement in statements for each in ast.walk(statement)):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            yield spelling(node.value if isinstance(node, ast.Subscript) else node)
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "add", "insert", "update"):
            yield spelling(node.value)
