"""A code object's instructions as Python lists them, for questions that need no flow graph."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CodeType, FrameType

from .scope import Scope, once_per_site

Instruction = dis.Instruction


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


@once_per_site
def unpacks(scope: Scope) -> int | None:
    """How many values the frame is about to unpack from the result of its call."""
    following = next((step for step in of(scope.frame.f_code) if step.offset > scope.frame.f_lasti), None)
    return following.arg if following and following.opname == "UNPACK_SEQUENCE" else None
