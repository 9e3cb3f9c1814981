"""Finds what a frame would do with an exception. It reads bytecode, since `-c`, stdin and .pyc files have no source."""

from __future__ import annotations

import bisect
import builtins
import dis
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import NamedTuple

from .instructions import JUMPS, Listing

_EXITS = {"exit", "_exit", "quit", "abort", "SystemExit"}
_RAISES = ("RAISE_VARARGS", "RERAISE")


class Handler(NamedTuple):
    """`carries_on` is false for one that ends the program."""

    carries_on: bool
    catches_everything: bool = False
    sets_something: bool = False


def catching(frame: FrameType, error: type[Exception]) -> Handler | None:
    """The handler that would stop `error` at the frame's current instruction, or None if it would pass through."""
    try:
        return _Reader(frame, error).follow()
    except (LookupError, TypeError):
        # With bytecode that we misread, the program gets the failure that it would get without us.
        return Handler(True)


class _Reader:
    def __init__(self, frame: FrameType, error: type[Exception]) -> None:
        self.frame = frame
        self.error = error
        listing = Listing(frame.f_code)
        self.steps, self.offsets, self._index = listing.instructions, listing.offsets, listing.index
        self.handlers = self._handlers_from_blocks() if sys.version_info < (3, 11) else {}
        for entry in listing.handlers:
            covered = range(self._index(entry.start), bisect.bisect_left(self.offsets, entry.end))
            self.handlers.update(dict.fromkeys(covered, self._index(entry.target)))

    def follow(self) -> Handler | None:
        """Walks every path that the exception can take. One that leaves its except block normally is enough."""
        waiting = [(start, True, False) for start in self._raised_at(self._index(self.frame.f_lasti))]
        seen = set()
        exits = False
        while waiting:
            state = index, broad, sets = waiting.pop()
            if state in seen or index + 1 > len(self.steps):
                continue
            seen.add(state)
            step = self.steps[index]
            following = self._following(index)
            if step.opname in _RAISES or self._is_doomed_import(index):
                following = self._raised_at(index)
            elif step.opname == "POP_EXCEPT" and self.steps[index + 1].opname != "RERAISE":
                return Handler(True, broad, sets)
            elif step.opname.endswith("EXC_MATCH"):
                caught = self._classes(self._clause_start(index), index)
                broad = Exception in caught or BaseException in caught
                following = self._branch(index, issubclass(self.error, caught))
            elif step.opname == "LOAD_CONST" and self.steps[index + 1].opname == "POP_JUMP_IF_TRUE":
                # Python 3.9 does not fold `assert False`.
                following = self._branch(index, bool(step.argval))
            elif step.opname == "WITH_EXCEPT_START":
                if issubclass(self.error, self._with_arguments(index)):
                    return Handler(True)
                following = self._branch(index, False)
            elif step.opname.startswith(("LOAD", "IMPORT")) and "CONST" not in step.opname and step.argval in _EXITS:
                exits, following = True, []
            elif step.opname.startswith("STORE"):
                # `except Error as name` stores straight after the test, and clears the name on the way out.
                sets = sets or (self.steps[index - 1].opname.startswith(("LOAD", "CALL", "IMPORT", "BUILD")))
            waiting += [(other, broad, sets) for other in following]
        return Handler(False) if exits else None

    def _is_doomed_import(self, index: int) -> bool:
        """A handler may try the same import again as a relative one, which fails outside a package."""
        if self.steps[index].opname != "IMPORT_NAME":
            return False
        level = [step for step in self.steps[:index] if step.opname != "EXTENDED_ARG"][-2].argval
        namespace = self.frame.f_globals
        return bool(level) and not (namespace.get("__package__") or getattr(namespace.get("__spec__"), "parent", None))

    def _raised_at(self, index: int) -> list[int]:
        return [self.handlers[index]] if index in self.handlers else []

    def _following(self, index: int) -> list[int]:
        step = self.steps[index]
        if step.opname.startswith(("RETURN_VALUE", "RETURN_CONST", *_RAISES)):
            return []
        if step.opcode not in JUMPS or step.opname.startswith("SETUP"):
            return [index + 1]
        always = step.opname.startswith("JUMP") and "_IF_" not in step.opname
        return [self._index(step.argval)] if always else [self._index(step.argval), index + 1]

    def _branch(self, index: int, outcome: bool) -> list[int]:
        """Where the first conditional jump from here on leads."""
        while self.steps[index].opcode not in JUMPS:
            index += 1
        jumps = outcome == ("TRUE" in self.steps[index].opname)
        return [self._index(self.steps[index].argval) if jumps else index + 1]

    def _clause_start(self, index: int) -> int:
        while self.steps[index - 1].opname.startswith(("LOAD", "BUILD_TUPLE", "EXTENDED_ARG")):
            index -= 1
        return index

    def _with_arguments(self, index: int) -> tuple[type, ...]:
        """The exception classes that a `with` statement names, as suppress() and pytest.raises() do."""
        start = index - (self.steps[index - 1].opname == "PUSH_EXC_INFO")
        body = min((covered for covered, handler in self.handlers.items() if handler == start), default=0)
        lines = [
            (offset, line) for offset, line in dis.findlinestarts(self.frame.f_code) if offset < self.offsets[body]
        ]
        first = next((offset for offset, line in lines if line == lines[-1][1]), 0)
        return self._classes(self._index(first), body)

    def _classes(self, start: int, end: int) -> tuple[type, ...]:
        values = [item for value in self._loaded(start, end) for item in (value if type(value) is tuple else [value])]
        return tuple(value for value in values if isinstance(value, type) and issubclass(value, BaseException))

    def _loaded(self, start: int, end: int) -> Iterator[object]:
        scopes = (self.frame.f_locals, self.frame.f_globals, vars(builtins))
        value = None
        for step in self.steps[start:end]:
            if step.opname == "LOAD_ATTR":
                value = vars(value).get(step.argval) if isinstance(value, (ModuleType, type)) else None
            elif step.opname.startswith("LOAD") and "CONST" not in step.opname:
                value = next((scope[step.argval] for scope in scopes if step.argval in scope), None)
            yield value

    def _handlers_from_blocks(self) -> dict[int, int]:
        """Before Python 3.11 there is no table: handlers are pushed and popped by instructions."""
        blocks: dict[int, tuple[int, ...]] = {}
        waiting: list[tuple[int, tuple[int, ...]]] = [(0, ())]
        while waiting:
            index, stack = waiting.pop()
            if index in blocks or index >= len(self.steps):
                continue
            blocks[index] = stack
            step = self.steps[index]
            if step.opname in ("SETUP_FINALLY", "SETUP_WITH", "SETUP_ASYNC_WITH"):
                waiting.append((self._index(step.argval), stack))
                stack = (*stack, self._index(step.argval))
            elif step.opname == "POP_BLOCK":
                stack = stack[:-1]
            waiting += [(following, stack) for following in self._following(index)]
        return {index: stack[-1] for index, stack in blocks.items() if stack}
