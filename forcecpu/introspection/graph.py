"""A code object's flow graph and handler table, in operations that are the same on every Python."""

from __future__ import annotations

import bisect
import dis
import functools
import sys
from collections import Counter
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple, Tuple

from . import instructions, shared_finally
from .instructions import Instruction

NULL: Any = object()
"""The empty slot that Python keeps beside a callable."""

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_SHARES_FINALLY = "END_FINALLY" in dis.opmap
_IS_FUNCTION = 1  # inspect.CO_OPTIMIZED
# With these, a variable can be read or set by no instruction that we can see.
_REFLECTION = frozenset(("globals", "vars", "locals", "exec", "eval", "setattr"))
_SCOPES = {"FAST": "local", "DEREF": "local", "CLASSDEREF": "name", "NAME": "name", "GLOBAL": "global"}
_OPERATORS = {"ADD": "+", "SUBTRACT": "-", "MODULO": "%", "FLOOR_DIVIDE": "//", "TRUE_DIVIDE": "/", "SUBSCR": "[]"}
_COMMON_CONSTANTS: Any = getattr(dis, "_common_constants", ())

Step = Tuple[str, Any]
_FIXED: dict[str, list[Step]] = {
    **{name: [] for name in "EXTENDED_ARG NOP RESUME PRECALL KW_NAMES NOT_TAKEN COPY_FREE_VARS MAKE_CELL".split()},
    **{name: [] for name in ("LIST_TO_TUPLE", "INTRINSIC_LIST_TO_TUPLE", "GEN_START")},
    **{name: [("show", None)] for name in ("PRINT_EXPR", "INTRINSIC_PRINT")},
    **{name: [("format", 1)] for name in ("FORMAT_SIMPLE", "CONVERT_VALUE")},
    "FORMAT_WITH_SPEC": [("format", 2)],
    "PUSH_NULL": [("const", NULL)],
    "LOAD_ASSERTION_ERROR": [("const", AssertionError)],
    "LOAD_FAST_AND_CLEAR": [("other", (0, 1))],
    "STORE_SUBSCR": [("store_item", None)],
    **{name: [("const", None), ("swap", 2), ("arithmetic", name)] for name in ("UNARY_NEGATIVE", "UNARY_INVERT")},
    "UNARY_NOT": [("not", None)],
    "TO_BOOL": [("bool", None)],
    "DUP_TOP": [("copy", 1)],
    "ROT_TWO": [("swap", 2)],
    "ROT_THREE": [("swap", 3), ("swap", 2)],
    "RETURN_VALUE": [("return", None)],
    "YIELD_VALUE": [("yield", None)],
    "RERAISE": [("raise", 0)],
    "CHECK_EXC_MATCH": [("match", None)],
    "JUMP_IF_NOT_EXC_MATCH": [("match", None), ("branch", ("FALSE", False))],
    "WITH_EXCEPT_START": [("suppresses", None)],
    "POP_EXCEPT": [("handled", None)],
    "POP_BLOCK": [("pop_block", None)],
    "BEFORE_WITH": [("enter", None), ("other", (1, 2))],
    "SETUP_WITH": [("enter", None), ("other", (1, 2)), ("block", None)],
    "SETUP_FINALLY": [("block", None)],
    "SETUP_ASYNC_WITH": [("block", None)],
    # Python 3.8's, which shared_finally.py replaces.
    **{name: [] for name in ("BEGIN_FINALLY", "WITH_CLEANUP_FINISH")},
    "WITH_CLEANUP_START": [("exit_with", None)],
    "CALL_FINALLY": [("call_finally", None)],
    "POP_FINALLY": [("pop_finally", None)],
    **{name: [("end_finally", name)] for name in ("END_FINALLY", "END_ASYNC_FOR") if _SHARES_FINALLY},
}
_WITH_ARGUMENT = {
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), "const"),
    **dict.fromkeys(("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET"), "build"),
    **dict.fromkeys(("LIST_APPEND", "SET_ADD"), "append"),
    **dict.fromkeys(("LIST_EXTEND", "SET_UPDATE"), "extend"),
    "COPY": "copy",
    "SWAP": "swap",
    "BUILD_STRING": "concatenate",
    "UNPACK_SEQUENCE": "unpack",
    "STORE_ATTR": "store_attribute",
    "COMPARE_OP": "compare",
    "RAISE_VARARGS": "raise",
    "IMPORT_NAME": "import",
    "IMPORT_FROM": "import_from",
}
_ONLY_POP = ("POP_TOP", "POP_ITER", "END_FOR")


class Operation(NamedTuple):
    """`target` is the index of the operation that it may jump to."""

    kind: str
    argument: Any
    target: int | None
    line: int


class Graph:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.is_function = bool(code.co_flags & _IS_FUNCTION)
        self.parameters = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        listing = list(dis.get_instructions(code))
        starts, line, keywords = dict(dis.findlinestarts(code)), code.co_firstlineno, ()
        self._offsets: list[int] = []
        found: list[tuple[Step, int | None, int]] = []
        for before, instruction in zip([listing[0], *listing], listing):
            line = starts.get(instruction.offset) or line
            if instruction.opname == "KW_NAMES":
                keywords = code.co_consts[instruction.arg or 0]
            steps = _translate(instruction, keywords)
            if instruction.opname == "CALL":
                keywords = ()
            # Before Python 3.14, entering a `with` block is no call.
            if before.opname == "LOAD_SPECIAL" and instruction.opname == "CALL":
                continue
            # `async with` awaits the word of `__aexit__` before it tests it, and waiting does not change that word.
            if found and found[-1][0][0] == "suppresses" and "_IF_" not in instruction.opname:
                continue
            for number, step in enumerate(steps, 1):
                self._offsets.append(instruction.offset)
                jumps = instruction.opcode in _JUMPS and number == len(steps)
                found.append((step, instruction.argval if jumps else None, line))
        self.operations = [Operation(*step, None if to is None else self.index(to), line) for step, to, line in found]
        if _SHARES_FINALLY:
            self.operations, self._offsets, self._origins = shared_finally.unshared(self.operations, self._offsets)
        self._aliases = dict(self._inlined_calls(listing))
        self.handlers = self._handlers_from_blocks() if sys.version_info < (3, 11) else {}
        for entry in getattr(dis.Bytecode(code), "exception_entries", ()):
            covered = range(self.index(entry.start), self.index(entry.end))
            self.handlers.update(dict.fromkeys(covered, self.index(entry.target)))
        arrivals = Counter(following for index in range(len(self.operations)) for following in self.following(index))
        self.joins = {index for index, count in arrivals.items() if count > 1} | set(self.handlers.values())

    def index(self, offset: int) -> int:
        """The first operation of the instruction at `offset`, or of the next one that does anything."""
        return bisect.bisect_left(self._offsets, offset)

    def in_progress(self, last_offset: int) -> int:
        """The operation that a frame is carrying out. Its `f_lasti` may lie in the caches behind an instruction."""
        while self.code.co_code[last_offset] == dis.opmap.get("CACHE"):
            last_offset -= 2
        index = self.index(last_offset)
        if _SHARES_FINALLY and index not in self._predecessors:
            # The clause is entered only by a `return`, a `break` or an exception, each of which has its own copy.
            copies = [copy for copy in self._predecessors if self._origins[copy] == self._origins[index]]
            index = min(copies, default=index)
        return self._aliases.get(index, index)

    def following(self, index: int) -> list[int]:
        """Where control goes when nothing is raised."""
        kind, _, target, _ = self.operations[index]
        onward = [] if kind in ("return", "raise", "jump") or index + 1 == len(self.operations) else [index + 1]
        return onward if target is None or kind == "block" else [*onward, target]

    def path_to(self, index: int) -> list[int]:
        """One way from the start to `index`, without it. Every loop around `index` has its head on the way."""
        path = []
        while (before := self._predecessors.get(index)) is not None:
            path.append(index := before)
        return path[::-1]

    def readers(self, store: int, name: str) -> set[int]:
        """The operations that may load what `store` puts into the variable."""
        found, seen, waiting = set(), set(), self._successors(store)
        while waiting:
            if (index := waiting.pop()) not in seen:
                seen.add(index)
                kind, argument, _, _ = self.operations[index]
                if kind == "load" and argument[0] == name:
                    found.add(index)
                if kind != "store" or argument[0] != name:
                    waiting += self._successors(index)
        return found

    def entry_of_with(self, index: int) -> int | None:
        """For an operation in the handler of a `with` statement, the one that entered its context manager."""
        start = max(handler for handler in self.handlers.values() if handler <= index)
        body = min(covered for covered, handler in self.handlers.items() if handler == start)
        entries = [before for before in range(max(body - 8, 0), body) if self.operations[before].kind == "enter"]
        return entries[-1] if entries else None

    def is_own_container(self, name: str) -> bool:
        """Whether the variable only ever holds a list, a set or a dictionary that is written out in this code."""
        pairs = zip(self.operations, self.operations[1:])
        sources = {before.kind for before, store in pairs if store.kind == "store" and store.argument[0] == name}
        is_private = name not in self.parameters and not self.is_read_elsewhere(name)
        return is_private and bool(sources) and sources <= {"build", "combine"}

    def is_read_elsewhere(self, name: str) -> bool:
        return name in self._elsewhere[0] or self._reflects

    def is_set_elsewhere(self, name: str) -> bool:
        return name in self._elsewhere[1] or (self._reflects and not self.is_function)

    @functools.cached_property
    def _reflects(self) -> bool:
        return not _REFLECTION.isdisjoint(self.code.co_names) or ("*",) in self.code.co_consts

    @functools.cached_property
    def _elsewhere(self) -> tuple[set[str], set[str]]:
        """The variables that inner functions and classes use, and those that they set."""
        used, stored = set(self.code.co_freevars), set(self.code.co_freevars)
        setting = {dis.opmap["STORE_GLOBAL"], dis.opmap["STORE_DEREF"]}
        for inner in list(instructions.nested(self.code))[1:]:
            used.update(inner.co_freevars, () if self.is_function else inner.co_names)
            if not setting.isdisjoint(inner.co_code[::2]):
                stored.update(step.argval for step in instructions.of(inner) if step.opcode in setting)
        return used, stored

    @functools.cached_property
    def _predecessors(self) -> dict[int, int | None]:
        found: dict[int, int | None] = {0: None}
        waiting = [0]
        for index in waiting:
            for successor in self._successors(index):
                if successor not in found:
                    found[successor] = index
                    waiting.append(successor)
        return found

    def _successors(self, index: int) -> list[int]:
        return self.following(index) + ([self.handlers[index]] if index in self.handlers else [])

    def _handlers_from_blocks(self) -> dict[int, int]:
        """Before Python 3.11 there is no table: handlers are pushed and popped by instructions."""
        blocks: dict[int, tuple[int, ...]] = {}
        waiting: list[tuple[int, tuple[int, ...]]] = [(0, ())]
        while waiting:
            index, stack = waiting.pop()
            if index not in blocks:
                blocks[index] = stack
                kind, _, target, _ = self.operations[index]
                if kind == "block" and target is not None:
                    waiting.append((target, stack))
                    stack = (*stack, target)
                elif kind == "pop_block":
                    stack = stack[:-1]
                waiting += [(following, stack) for following in self.following(index)]
        return {index: stack[-1] for index, stack in blocks.items() if stack}

    def _inlined_calls(self, listing: list[Any]) -> Iterator[tuple[int, int]]:
        """Python 3.14 compiles `all(... for ...)` both as a loop and as a call. The loop is read as that call."""
        for number, instruction in enumerate(listing):
            is_function = instruction.opname == "LOAD_COMMON_CONSTANT" and callable(_COMMON_CONSTANTS[instruction.arg])
            if is_function and listing[number + 1].opname == "IS_OP":
                test = self.index(instruction.offset) + 2
                self.operations[test - 1] = self.operations[test - 1]._replace(kind="other", argument=(2, 0))
                jump = self.operations[test] = self.operations[test]._replace(kind="jump")
                loop = max(index for index in range(test, jump.target or 0) if self.operations[index].kind == "next")
                # Of the calls that follow, it is the first whose source starts where the name does.
                start = instruction.positions[::2]
                calls = (later for later in listing[number:] if later.opname == "CALL" and later.arg == 1)
                call = next((later for later in calls if later.positions[::2] == start), None)
                if call is not None:
                    yield loop, self.index(call.offset)


_decode = functools.lru_cache(maxsize=128)(lambda identity, code: Graph(code))


def graph_of(code: CodeType) -> Graph:
    # Code objects from different files can be equal.
    return _decode(id(code), code)


def _translate(instruction: Instruction, keywords: tuple[str, ...]) -> list[Step]:
    """An instruction that is not known here only loses information."""
    name, argument = instruction.opname, instruction.argval
    if name == "CALL_INTRINSIC_1":
        name = instruction.argrepr
    if name in _FIXED:
        return _FIXED[name]
    if name == "COMPARE_OP" and argument == "exception match":
        return [("match", None)]
    if name in _WITH_ARGUMENT:
        return [(_WITH_ARGUMENT[name], argument)]
    effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
    words = name.split("_")
    if instruction.opcode in _JUMPS:
        return [_jump(instruction, words, effect)]
    if words[0] in ("LOAD", "STORE", "DELETE") and words[1] in _SCOPES:
        return _variables(instruction, words, effect)
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        return [("attribute", argument), *[("const", NULL)] * effect]
    if words[0] == "CALL" and "INTRINSIC" not in words:
        # Python 3.11 books the arguments on PRECALL.
        slots = argument + 2 if name == "CALL" else 1 - effect
        return [("call", (slots, words[-1] if words[-1] in ("KW", "EX") else keywords))]
    if name in ("IS_OP", "CONTAINS_OP"):
        return [("compare", (("is", "is not") if name == "IS_OP" else ("in", "not in"))[argument])]
    if words[0] in ("BINARY", "INPLACE") and effect == -1:
        symbol = instruction.argrepr or _OPERATORS.get(name.partition("_")[2], name) + "=" * (words[0] == "INPLACE")
        return [("item", None) if symbol == "[]" else ("arithmetic", symbol)]
    if name == "RETURN_CONST":
        return [("const", argument), ("return", None)]
    if name == "LOAD_COMMON_CONSTANT" and (instruction.arg or 0) < len(_COMMON_CONSTANTS):
        return [("const", _COMMON_CONSTANTS[instruction.arg or 0])]
    if name == "FORMAT_VALUE":
        return [("format", 1 - effect)]
    if name == "LOAD_SPECIAL":
        is_exit = instruction.argrepr.endswith("exit__")
        return [("enter", None), ("other", (1, 1)), ("const", NULL)] if is_exit else [("other", (1, 1))]
    if name == "MAP_ADD":
        return [("build", 2), ("extend", argument)]
    if name.startswith(("BUILD_LIST_UNPACK", "BUILD_TUPLE_UNPACK", "BUILD_SET_UNPACK")):
        return [("extend", 1)] * -effect
    if name == "GET_ITER":
        # From Python 3.15 a loop keeps its position in a second slot.
        return [("copy", 1)] * effect
    if name in _ONLY_POP:
        return [("pop", -effect)]
    if words[0] in ("BUILD", "DICT") or name == "BINARY_SLICE":
        return [("combine", 1 - effect)]
    popped = 0 if words[0] == "LOAD" and effect > 0 else max(1 - effect, 1)
    return [("other", (popped, popped + effect))]


def _jump(instruction: Instruction, words: list[str], effect: int) -> Step:
    if "IF" in words:
        test = "_".join(words[words.index("IF") + 1 :])
        return "branch", (test.replace("_OR_POP", ""), test.endswith("_OR_POP"))
    if words[0] == "JUMP":
        return "jump", None
    effects = (effect, dis.stack_effect(instruction.opcode, instruction.arg, jump=True))
    return "next" if instruction.opname == "FOR_ITER" else "fork", effects


def _variables(instruction: Instruction, words: list[str], effect: int) -> list[Step]:
    # Python 3.13 fuses pairs, as in STORE_FAST_LOAD_FAST.
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    verbs = [word.lower() for word in words if word in ("LOAD", "STORE", "DELETE")]
    steps: list[Step] = [(verb, (name, _SCOPES[words[1]])) for verb, name in zip(verbs, names)]
    if instruction.opname == "LOAD_GLOBAL" and effect == 2:
        steps.insert(sys.version_info >= (3, 13), ("const", NULL))
    return steps
