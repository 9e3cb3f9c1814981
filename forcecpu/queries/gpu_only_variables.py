"""Recognises a GPU check with no assert: `if is_available(): model = ...`, and then a use of `model` on every path."""

from __future__ import annotations

import builtins
from types import CodeType, FrameType

from ..introspection import instructions, lookahead

_IS_FUNCTION = 1  # inspect.CO_OPTIMIZED
# With these, a name can be set by no instruction that we can see.
_SETTERS = frozenset(("globals", "vars", "locals", "exec", "setattr"))


@instructions.once_per_site
def needs_yes(frame: FrameType) -> bool:
    """Whether False would end in a NameError that True avoids. Only the first question from a site is looked at."""
    try:
        names = _set_only_by_yes(frame)
        # Reading a frame's variables keeps their values alive, so it comes last.
        if not names or not any(ending.failed for ending in lookahead.endings(frame, False, False, names)):
            return False
        names = frozenset(name for name in names if not _is_set(frame, name)) - _set_unseen(frame.f_code, names)
        return _stops(frame, False, names) and not _stops(frame, False, frozenset()) and not _stops(frame, True, names)
    except lookahead.MISREAD:
        return False


def _stops(frame: FrameType, answer: bool, unbound: frozenset[str]) -> bool:
    return all(ending.failed for ending in lookahead.endings(frame, answer, True, unbound))


def _set_only_by_yes(frame: FrameType) -> frozenset[str]:
    no, yes = ({step.place for trail in lookahead.trails(frame, answer) for step in trail} for answer in (False, True))
    code, _ = instructions.locate(frame)
    steps = [code.instructions[place] for place in yes - no]
    local = [step for step in steps if step.opname != "STORE_GLOBAL"]
    return frozenset(name for step in local for verb, name in instructions.variables(step) if verb == "STORE")


def _is_set(frame: FrameType, name: str) -> bool:
    if name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars):
        return name in frame.f_locals
    return name in frame.f_locals or name in frame.f_globals or hasattr(builtins, name)


def _set_unseen(code: CodeType, names: frozenset[str]) -> frozenset[str]:
    """The names that an inner function or a star import may set on the way."""
    if not code.co_flags & _IS_FUNCTION and (_SETTERS & set(code.co_names) or ("*",) in code.co_consts):
        return names
    inner = (step for each in instructions.nested(code) if each is not code for step in instructions.of(each))
    return frozenset(step.argval for step in inner if step.opname in ("STORE_GLOBAL", "STORE_DEREF"))
