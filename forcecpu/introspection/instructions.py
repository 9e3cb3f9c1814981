"""A code object's instructions, and the place among them where a frame is waiting for an answer."""

from __future__ import annotations

import bisect
import dis
import functools
import re
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

from .. import state

JUMPS = {*dis.hasjrel, *dis.hasjabs}
_VARIABLES = ("_FAST", "_NAME", "_GLOBAL", "_DEREF")
_ASKING = ("CALL", "LOAD_ATTR", "COMPARE_OP", "FORMAT", "FOR_ITER")
_MOST_SITES = 10_000

Instruction = dis.Instruction
Result = TypeVar("Result")


class Listing:
    def __init__(self, code: CodeType) -> None:
        self.instructions = list(dis.get_instructions(code))
        self.offsets = [instruction.offset for instruction in self.instructions]
        self.handlers = getattr(dis.Bytecode(code), "exception_entries", ())
        starts = dict(dis.findlinestarts(code))
        self.lines: list[int | None] = []
        for offset in self.offsets:
            self.lines.append(starts.get(offset) or (self.lines[-1] if self.lines else None))

    def index(self, offset: int) -> int:
        return bisect.bisect_right(self.offsets, offset) - 1

    def expression_start(self, index: int) -> int:
        """Goes back over the operands that were pushed before the call, as in `rank < device_count()`."""
        while index and not self.instructions[index].is_jump_target:
            previous = self.instructions[index - 1]
            if previous.opcode in JUMPS or previous.opname.startswith(("STORE", "POP", "RETURN", "RAISE", "RESUME")):
                break
            index -= 1
        return index


_decode = functools.lru_cache(maxsize=64)(Listing)


def locate(frame: FrameType) -> tuple[Listing, int | None]:
    """The frame's instructions, and the index of the one in progress if it can take an answer."""
    code = _decode(frame.f_code)
    site = code.index(frame.f_lasti)
    site += code.instructions[site].opname == "PRECALL"
    return code, site if code.instructions[site].opname.startswith(_ASKING) else None


def variables(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """Each variable that the instruction loads or stores, as ("LOAD" or "STORE", name)."""
    if not any(kind in instruction.opname for kind in _VARIABLES):
        return []
    # Python 3.13 fuses pairs, as in STORE_FAST_LOAD_FAST.
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return list(zip(re.findall("LOAD|STORE", instruction.opname), names))


def words_before(frame: FrameType) -> list[str]:
    """The names, keywords and strings in the expression that leads up to the frame's call, in order."""
    code = _decode(frame.f_code)
    site = code.index(frame.f_lasti)
    words: list[object] = []
    for step in code.instructions[code.expression_start(site) : site]:
        argument = frame.f_code.co_consts[step.arg or 0] if step.opname == "KW_NAMES" else step.argval
        words += argument if type(argument) is tuple else [argument]
    return [word for word in words if type(word) is str]


def of(code: CodeType) -> list[Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def nested(code: CodeType) -> Iterator[CodeType]:
    """A code object and those of the functions and classes in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def in_progress(frame: FrameType) -> tuple[str, int]:
    """The name and the argument of the instruction that the frame is carrying out."""
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return dis.opname[operation], argument


def once_per_site(read: Callable[..., Result]) -> Callable[..., Result]:
    """Keeps the result of `read(frame, *args)` for each call site, until the activation ends."""
    # The code object keeps the id in the key taken.
    results: dict[tuple[object, ...], tuple[Result, CodeType]] = {}
    state.resets.append(results.clear)

    def cached(frame: FrameType, *args: Any) -> Result:
        key = (id(frame.f_code), frame.f_lasti, args)
        known = results.get(key)
        if known is None:
            if len(results) >= _MOST_SITES:
                results.clear()
            known = results[key] = (read(frame, *args), frame.f_code)
        return known[0]

    return cached


@once_per_site
def unpacks(frame: FrameType) -> int | None:
    """How many values the frame is about to unpack from the result of its call."""
    code, site = locate(frame)
    following = None if site is None else code.instructions[site + 1]
    return following.arg if following and following.opname == "UNPACK_SEQUENCE" else None
