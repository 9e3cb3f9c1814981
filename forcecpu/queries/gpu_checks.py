"""Recognises a GPU check: a question whose true answer leads straight to an assert, a raise or an exit."""

from __future__ import annotations

from dataclasses import dataclass
from types import FrameType
from typing import TypeVar

from ..introspection import frames, lookahead, values
from ..introspection.instructions import once_per_site
from ..introspection.lookahead import Ending

Answer = TypeVar("Answer")

_MOST_CALLERS = 3
# A site that asks more often than this is in an inner loop, and keeps its last verdict.
_MOST_REREADS = 16


@dataclass
class _Reading:
    """What is known of a call site."""

    passing: int | None  # The answer that gets past the failure.
    rereads_left: int  # More than none if the verdict depends on variables.
    returned: tuple[object, ...] | None  # What the function returns for the truth and for each of a GPU's answers.


def answer_that_passes(frame: FrameType, truth: Answer, gpu_answers: tuple[Answer, ...]) -> Answer | None:
    """The first of a GPU's answers that lets `frame` go on where `truth` would stop it, or None."""
    answers: tuple[object, ...] = (truth, *gpu_answers)
    for _ in range(_MOST_CALLERS):
        reading = _read(frame, answers)
        if reading.rereads_left:
            reading.rereads_left -= 1
            reading.passing = _passing(_endings(frame, answers, True))
        if reading.passing is not None:
            return gpu_answers[reading.passing]
        # A library's helper may cache its answer, and would then pretend to every later caller.
        is_helper = frames.owner(frame) == frames.USER or frame.f_code.co_name == "<genexpr>"
        if reading.returned is None or not is_helper or frame.f_back is None:
            break
        frame, answers = frame.f_back, reading.returned
    return None


@once_per_site
def _read(frame: FrameType, answers: tuple[object, ...]) -> _Reading:
    endings = _endings(frame, answers, False)
    passing = _passing(endings)
    certain = passing is not None and all(ending.failed for ending in endings[0])
    # A count or a name is often compared with a variable, and then all answers seem to lead to the same places.
    unsure = type(answers[0]) is int or any(ending.unsure for ending in endings[0])
    suspects = _failures(endings[0]) - (set() if unsure else _failures(endings[1]))
    returned = tuple(map(_returned, endings))
    rereads = _MOST_REREADS if suspects and (not certain or len(answers) > 2) else 0
    return _Reading(passing, rereads, returned if values.UNKNOWN not in returned and len(set(returned)) > 1 else None)


def _endings(frame: FrameType, answers: tuple[object, ...], read_variables: bool) -> list[list[Ending]]:
    try:
        return [lookahead.endings(frame, answer, read_variables) for answer in answers]
    except lookahead.MISREAD:
        # Bytecode that we misread is no reason to stop a program: it gets the truth.
        return [[Ending(False, None, None)] for _ in answers]


def _passing(endings: list[list[Ending]]) -> int | None:
    truthful, *offered = endings
    failures = _failures(truthful)
    survivors = {ending.first_effect for ending in truthful if not ending.failed}
    for index, pretended in enumerate(offered):
        if not survivors:
            helps = any(ending.line not in failures for ending in pretended)
        else:
            # A path that survives the truth may only be the one that a GPU's answer takes too: not a CPU branch.
            helps = bool(failures - {ending.line for ending in pretended})
            helps = helps and survivors <= {ending.first_effect for ending in pretended}
        if helps:
            return index
    return None


def _failures(endings: list[Ending]) -> set[int | None]:
    return {ending.line for ending in endings if ending.failed}


def _returned(endings: list[Ending]) -> object:
    results = {values.summary(ending.returned) for ending in endings if not ending.failed}
    return results.pop() if len(results) == 1 else values.UNKNOWN
