"""Recognises a GPU check: a question whose true answer leads to a failure that nothing catches."""

from __future__ import annotations

from types import FrameType
from typing import Any, NamedTuple

from ..introspection import callees, frames, future, handlers
from ..introspection.future import Failure, has_failed
from ..introspection.lookahead import MISREAD
from ..introspection.scope import Scope, once_per_site
from .fork import MOST_CALLERS, Answers, Fork

# Whether the GPU's answer is needed. PERHAPS: the failure hangs on an unknown condition, and a yes does nothing else.
NO, PERHAPS, CERTAINLY = range(3)


class _Reading(NamedTuple):
    need: int = NO
    error: type[BaseException] | None = None
    handler: handlers.Handler | None = None
    returned: Answers | None = None
    uses: frozenset[str] = frozenset()


def need(frame: FrameType, truth: object, gpu_answer: object) -> int:
    """Whether `truth` would stop the program where `gpu_answer` lets it go on."""
    answers: tuple[object, ...] = (truth, gpu_answer)
    for _ in range(MOST_CALLERS):
        reading = _read(frame, *answers)
        if reading.handler is not None:
            return CERTAINLY if handlers.is_last_resort(reading.handler, frame) else NO
        if reading.error is not None:
            return NO if handlers.is_caught_above(frame, reading.error) else reading.need
        if reading.returned is None or not _is_helper(frame) or frame.f_back is None:
            break
        frame, answers = frame.f_back, reading.returned
    return NO


def is_yes_or_no(frame: FrameType) -> bool:
    """Whether a count is only tested, or compared with 0 or 1."""
    answers, tested = Answers(0, 1), False
    for _ in range(MOST_CALLERS):
        reading = _read(frame, *answers)
        if future.COUNTED in reading.uses:
            return False
        tested = tested or future.YES_OR_NO in reading.uses
        if reading.returned is None or type(reading.returned.gpu) is not int or frame.f_back is None:
            break
        frame, answers = frame.f_back, reading.returned
    return tested


def _is_helper(frame: FrameType) -> bool:
    # A library's helper may cache its answer, and would then pretend to every later caller.
    return frames.owner(frame) == frames.USER or frame.f_code.co_name == "<genexpr>"


@once_per_site
def _read(scope: Scope, *answers: Any) -> _Reading:
    try:
        fork = Fork(scope, Answers(*answers))
    except MISREAD:
        # Bytecode that we misread is no reason to stop a program: it gets the truth.
        return _Reading(uses=frozenset([future.COUNTED]))
    uses = frozenset(fork.uses)
    dead_ends = fork.dead_ends(fork.cpu, fork.gpu)
    if dead_ends and not fork.cpu.survivors():
        need, failure = CERTAINLY, next(iter(dead_ends.values()))
    elif (possible := _only_effect(fork, dead_ends)) is not None:
        need, failure = PERHAPS, possible
    else:
        handler = None if fork.gpu.recoveries else handlers.recovery(fork.cpu)
        is_last = handler is not None and handler.catches_everything and handler.is_idle and not fork.returned()
        return _Reading(handler=handler if is_last else None, returned=fork.returned(), uses=uses)
    return _Reading(uses=uses) if callees.is_skip(failure.error) else _Reading(need, failure.error, uses=uses)


def _only_effect(fork: Fork, dead_ends: dict[future.Node, Failure]) -> Failure | None:
    """A failure that the truth may lead to, if the answer changes nothing else."""
    cpu, gpu = fork.cpu, fork.gpu
    shared = {ending.line for ending in gpu.endings.values() if ending}
    failures = [
        ending for ending in cpu.endings.values() if ending and has_failed(ending) and ending.line not in shared
    ]
    if not failures or not cpu.survivors() or fork.returned():
        return None
    for node in cpu.before(cpu.survivors()) & {*cpu.acts, *cpu.stores}:
        if node not in gpu.edges or (node in cpu.acts and cpu.operands.get(node) != gpu.operands.get(node)):
            return None
    beyond = gpu.after(dead_ends)
    return None if {*gpu.acts, *gpu.stores} - cpu.edges.keys() - beyond else failures[0]
