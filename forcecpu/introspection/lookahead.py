"""Follows a frame's bytecode ahead, to see where a given answer to the call in progress would lead.

Nothing of the program is executed. Values that cannot be known fork the path, and instructions that are not
understood only lose information, so that a new Python version degrades to truthful answers.
"""

from __future__ import annotations

import copy
import dis
import operator
import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from . import values
from .instructions import JUMPS, Listing, locate, variables
from .values import FAILS, NOTHING, UNKNOWN, Value

MOST_STEPS = 400
MOST_PATHS = 64
TRAIL_STEPS = 100
MISREAD = (LookupError, ValueError, TypeError, AttributeError)
"""What reading raises on bytecode that it gets wrong."""

_EXITS = re.compile(r"(.*\.)?(_?exit|quit|abort|die|SystemExit|skipTest)|.*pars\w*\.error|pytest\.(skip|fail)")
_MESSAGES = re.compile(
    r"(.*\.)?(_|c?p?print\w*|s?echo|write|flush|warn\w*|error|critical|fatal|info|debug|exception|log|format|join|str"
    r"|repr|colou?r\w*|len|int|bool|is_available|device_count|\w*(Error|Exception|Exit))"
)
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_IGNORED = {"NOP", "RESUME", "PRECALL", "KW_NAMES", "EXTENDED_ARG", "NOT_TAKEN", "COPY_FREE_VARS", "MAKE_CELL"}


class Ending(NamedTuple):
    """How one path ends. `first_effect` is the first thing that it does besides testing conditions."""

    failed: bool
    line: int | None
    first_effect: object
    returned: object = UNKNOWN
    # The answer was compared with something that could not be told, such as a variable.
    unsure: bool = False


class Step(NamedTuple):
    """An instruction on a path. A call whose result cannot be told has the last part of its callee's name."""

    place: int
    name: str
    callee: str | None = None


_JOINED = Ending(False, None, "a path that another has taken already")


def endings(
    frame: FrameType, answer: object, read_variables: bool, unbound: frozenset[str] = frozenset()
) -> list[Ending]:
    """Every way in which the frame can go on, if the call or attribute that it is waiting for gives `answer`.

    A path fails where it reads one of the `unbound` names without having set it.
    """
    code, site = locate(frame)
    if site is None:
        return [Ending(False, None, None)]
    scopes = (frame.f_locals, frame.f_globals) if read_variables else ()
    waiting = [_Path(code, site, answer, scopes, MOST_STEPS)]
    waiting[0].unbound = unbound
    found: list[Ending] = []
    while waiting:
        path = waiting.pop()
        if len(found) < MOST_PATHS:
            waiting += path.follow()
        if path.ending is not _JOINED:
            found.append((path.ending or Ending(False, None, path.first_effect))._replace(unsure=path.unsure))
    return found


def trails(frame: FrameType, answer: object) -> list[list[Step]]:
    """The first steps of each of those ways. None at all if there are too many ways."""
    code, site = locate(frame)
    waiting = [] if site is None else [_Path(code, site, answer, (), TRAIL_STEPS)]
    found: list[list[Step]] = []
    while waiting and len(found) < MOST_PATHS:
        path = waiting.pop()
        waiting += path.follow()
        found.append(path.trail)
    return [] if waiting else found


class _Path:
    def __init__(self, code: Listing, site: int, answer: object, scopes: tuple[Any, ...], most_steps: int) -> None:
        self.code = code
        self.site: int | None = site
        self.answer = answer
        self.scopes = scopes
        self.index = code.expression_start(site)
        self.most_steps = most_steps
        self.trail: list[Step] = []
        self.stack: list[Value] = []
        self.variables: dict[str, Value] = {}
        self.unbound: frozenset[str] = frozenset()
        self.first_effect: object = None
        self.worked = self.unsure = False
        # The failure that an except block is handling, and whether the block has printed something.
        self.caught: tuple[str, Ending] | None = None
        self.complained = False
        self.ending: Ending | None = None
        # Shared by all forks.
        self.visited: set[object] = set()

    def follow(self) -> Iterator[_Path]:
        """Runs to an ending, yielding the other branch wherever a condition is unknown."""
        while self.ending is None and len(self.trail) < self.most_steps and self.index < len(self.code.instructions):
            instruction = self.code.instructions[self.index]
            if self.site is None:
                self.trail.append(Step(self.index, instruction.opname))
            if instruction.is_jump_target and self._joins_another_path():
                self.ending = _JOINED
                return
            self.line = self.code.lines[self.index]
            self.index += 1
            if instruction.opname == "FOR_ITER" and self.site is not None:
                # Python 3.14 turns `all(... for ...)` into a loop, whose next item is the answer.
                self.stack.append(NOTHING)
            elif instruction.opcode in JUMPS and not instruction.opname.startswith("SETUP"):
                yield from self._jump(instruction)
            elif instruction.opname not in _IGNORED:
                self._execute(instruction)
            if self.index - 1 == self.site:
                self.site = None
                self._pop()
                self.stack.append(Value(self.answer, values.ANSWER))

    def _joins_another_path(self) -> bool:
        """Without this, every unrelated `if` ahead would double the number of paths."""
        known = {name: value.object for name, value in self.variables.items() if values.is_plain(value.object)}
        stack = tuple(values.summary(value.object) for value in self.stack)
        state = (self.index, self.first_effect, self.worked, self.caught, self.unbound, stack, *known.items())
        seen = state in self.visited
        self.visited.add(state)
        return seen

    def _jump(self, instruction: dis.Instruction) -> Iterator[_Path]:
        name = instruction.opname
        taken: bool | None = True
        tested = NOTHING
        if "_IF_" in name or name == "FOR_ITER":
            tested = self._pop()
            taken = None if name == "FOR_ITER" else values.jumps(name, tested.object)
        if taken is None:
            other = copy.copy(self)
            other.stack, other.variables, other.trail = list(self.stack), dict(self.variables), list(self.trail)
            yield other
        if taken is False:
            return
        if name.endswith("OR_POP"):
            self.stack.append(tested)
        target = self.code.index(instruction.argval)
        if target >= self.index:
            self.index = target
        elif self.code.instructions[target].opname == "FOR_ITER":
            self.index = self.code.index(self.code.instructions[target].argval)
        else:
            self._end(False)

    def _execute(self, instruction: dis.Instruction) -> None:
        name, argument = instruction.opname, instruction.argval
        if name in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"):
            self.stack.append(Value(argument))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            self._attribute(instruction)
        elif variables(instruction):
            self._variables(instruction)
        elif name.startswith("CALL") and "INTRINSIC" not in name:
            self._call(instruction)
        elif name in ("COMPARE_OP", "IS_OP", "CONTAINS_OP"):
            self._compare(instruction)
        elif name in ("UNARY_NOT", "TO_BOOL"):
            truth = values.truth(self._pop().object)
            self.stack.append(NOTHING if truth is None else Value(truth != (name == "UNARY_NOT")))
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
            key, container = self._pop(), self._pop()
            self._result(Value(values.item(container.object, key.object)))
        elif name in ("COPY", "DUP_TOP"):
            self.stack.append(self._peek(argument or 1))
        elif name in ("POP_TOP", "POP_BLOCK", "PUSH_NULL"):
            self._adjust(_stack_effect(instruction))
        elif name in ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE"):
            returned = argument if name == "RETURN_CONST" else self._pop().object
            self.first_effect = self.first_effect or ("return", values.summary(returned))
            self._end(False, returned)
        elif name in ("RAISE_VARARGS", "RERAISE", "CHECK_EXC_MATCH", "WITH_EXCEPT_START", "POP_EXCEPT"):
            self._exception(instruction)
        else:
            self._other(instruction)

    def _attribute(self, instruction: dis.Instruction) -> None:
        owner = self._pop()
        self._push(instruction, 1, values.attribute(owner, instruction.argval))
        if owner.object is None and self.answer is None and self.site is None:
            # As in `current_accelerator().type`.
            self._raise("AttributeError", True)

    def _variables(self, instruction: dis.Instruction) -> None:
        names = variables(instruction)
        for verb, name in names:
            if verb == "STORE":
                self.unbound -= {name}
                self.variables[name] = stored = Value(self._pop().object, name)
                self.first_effect = self.first_effect or (self.line, name, values.summary(stored.object))
                continue
            if name in self.unbound and not instruction.opname.endswith("CLEAR"):
                self._raise("NameError UnboundLocalError", True)
                return
            known = (scope[name] for scope in self.scopes if name in scope)
            value = self.variables.get(name) or Value(next(known, UNKNOWN), name)
            if len(names) == 1:
                self._push(instruction, 0, value)
            else:
                self.stack.append(value)

    def _call(self, instruction: dis.Instruction) -> None:
        # Python 3.11 books the arguments on PRECALL.
        count = instruction.argval + 2 if instruction.opname == "CALL" else 1 - _stack_effect(instruction)
        callee, *arguments = [v for v in [self._pop() for _ in range(count)][::-1] if v is not _SLOT] or [NOTHING]
        result = values.call(callee, arguments)
        self._result(result)
        if self.site is not None or result.object is not UNKNOWN:
            return
        self.trail[-1] = self.trail[-1]._replace(callee=(function := callee.name.rpartition(".")[2]))
        if self._fails_assertion(function, arguments):
            self._raise("AssertionError", True)
            return
        if callee.name.endswith("SystemExit") or _EXITS.fullmatch(callee.name):
            # Leaving with status 0 after real work is a CPU branch that has finished.
            status = values.truth(arguments[0].object) if arguments else False
            self._raise("SystemExit", bool(status) or not self.worked)
            return
        if self.code.instructions[self.index].opname == "POP_TOP":
            self.first_effect = self.first_effect or (self.line, callee.name)
        if _MESSAGES.fullmatch(callee.name):
            self.complained = True
        else:
            self.worked = True

    def _fails_assertion(self, function: str, arguments: list[Value]) -> bool:
        holds = values.assertion(function, arguments)
        if holds is UNKNOWN and not self.scopes and any(each.object is self.answer for each in arguments):
            # Taking it for a failure has the site read again, with the program's variables.
            self.unsure = True
            return True
        return holds is False

    def _result(self, value: Value) -> None:
        self.stack.append(NOTHING if value.object is FAILS else value)
        if value.object is FAILS and type(self.answer) is str and self.site is None:
            # As in `int(str(x.device).split(":")[1])`.
            self._raise("ValueError IndexError LookupError", True)

    def _compare(self, instruction: dis.Instruction) -> None:
        right, left = self._pop(), self._pop()
        if instruction.opname == "COMPARE_OP":
            result = values.compare(getattr(operator, _COMPARISONS[instruction.argval]), left, right)
            if instruction.argval[0] in "<>" and self.answer is None and values.ANSWER in (left.name, right.name):
                # As in `cudnn.version() >= 7000`.
                self._raise("TypeError", True)
        else:
            test = values.identical if instruction.opname == "IS_OP" else values.contained
            result = test(left.object, right.object)
            result = result if result is UNKNOWN else result != bool(instruction.arg)
        if result is UNKNOWN and type(self.answer) is str:
            self.unsure = self.unsure or left.object is self.answer or right.object is self.answer
        self.stack.append(Value(result))

    def _exception(self, instruction: dis.Instruction) -> None:
        name = instruction.opname
        raised, failure = self.caught or ("", None)
        if name == "RAISE_VARARGS" and instruction.arg:
            self._raise(self._peek(instruction.arg).name.removesuffix("()") or "AssertionError", True)
        elif name in ("RAISE_VARARGS", "RERAISE"):
            self._raise(raised, failure is None or failure.failed, failure)
        elif name == "CHECK_EXC_MATCH":
            handled = self._pop().name
            broad = handled == "BaseException" or (handled in ("Exception", "") and raised != "SystemExit")
            self.stack.append(Value(broad or handled in raised.split()))
        elif name == "WITH_EXCEPT_START":
            self.stack.append(Value(False))
        elif failure is not None and self.complained and not self.worked and self._handler_only_complained():
            self.ending = failure

    def _handler_only_complained(self) -> bool:
        return all(value.object is UNKNOWN or value.object is None for value in self.variables.values())

    def _raise(self, exception: str, failed: bool, earlier: Ending | None = None) -> None:
        """Ends the path, or carries it into the except block that may hold the program's CPU fallback.

        `exception` has the names by which it may be caught, with spaces between them.
        """
        failure = earlier or Ending(failed, self.line, self.first_effect)
        offset = self.code.offsets[self.index - 1]
        for handler in self.code.handlers:
            if handler.start <= offset < handler.end:
                self.index = self.code.index(handler.target)
                self.caught, self.complained, self.worked = (exception, failure), False, False
                self.first_effect = self.first_effect or (self.line, exception)
                self.stack, self.variables = [], {}
                return
        self.ending = failure

    def _other(self, instruction: dis.Instruction) -> None:
        name = instruction.opname
        if name.startswith("STORE"):
            self.first_effect = self.first_effect or (self.line, values.summary(self._peek(2).object))
        operands = (self._peek(1).name, self._peek(2).name)
        if (name == "BINARY_ADD" or instruction.argrepr == "+") and self.answer is None and values.ANSWER in operands:
            # As in `"CUDA " + torch.version.cuda`.
            self._raise("TypeError", True)
            return
        effect = _stack_effect(instruction)
        self._adjust(effect, NOTHING)
        if effect <= 0 and self.stack:
            self.stack[-1] = NOTHING

    def _end(self, failed: bool, returned: object = UNKNOWN) -> None:
        self.ending = Ending(failed, None, self.first_effect, returned)

    def _push(self, instruction: dis.Instruction, consumed: int, value: Value) -> None:
        """Pushes `value`, with the slot for `self` that some loads add beside a callable."""
        extra = [_SLOT] * (_stack_effect(instruction) + consumed - 1)
        slot_first = sys.version_info < (3, 13) and instruction.opname == "LOAD_GLOBAL"
        self.stack += [*extra, value] if slot_first else [value, *extra]

    def _adjust(self, effect: int, filler: Value | None = None) -> None:
        self.stack += [filler or _SLOT] * effect
        for _ in range(-effect):
            self._pop()

    def _pop(self) -> Value:
        return self.stack.pop() if self.stack else NOTHING

    def _peek(self, depth: int) -> Value:
        return self.stack[-depth] if len(self.stack) >= depth else NOTHING


_SLOT = Value(UNKNOWN, "<self>")


def _stack_effect(instruction: dis.Instruction) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
