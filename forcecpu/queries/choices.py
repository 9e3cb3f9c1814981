"""Finds the exceptions to the rule that a program on the virtual GPU gets the GPU's answers."""

from __future__ import annotations

from types import FrameType
from typing import NamedTuple

from .. import state
from ..introspection import callees, frames, future, handlers, lookahead
from ..introspection.scope import Scope, once_per_site
from ..introspection.values import Device
from .fork import MOST_CALLERS, Answers, Fork

# What a question is asked for. Only the first takes the GPU's answer in every case.
DECIDES, SHOWS, EXPECTS_CPU, HAS_CPU_VERSION, SKIPS_TEST = range(5)

_ON_CPU = {
    **dict.fromkeys(("is_cuda", "is_mps", "is_xpu", "is_meta"), False),
    "is_cpu": True,
    "device": Device("cpu"),
    **{f"is_{kind}_place": callees.Constant(kind == "cpu") for kind in ("cpu", "gpu", "xpu", "custom")},
}
_SHOWING_METHODS = ("__repr__", "__str__", "__format__")
# These turn the objects that they are given into text for people.
_SHOWING_PACKAGES = callees.SHOWING_PACKAGES | {"IPython", "tqdm", "reprlib", "pdb", "_pytest", "unittest"}
_MOST_FRAMES = 1000


class _Reading(NamedTuple):
    purpose: int
    # Where only the caller can tell, the answers as it gets them.
    returned: Answers | None = None
    agreeing_lines: frozenset[int] = frozenset()
    # A comparison with a variable says nothing of which implementation is which.
    is_comparison: bool = False


# For the id of each frame that has been sent to its CPU version: its code's id, where it asked, and the lines of the
# questions on the way there. Frames cannot be referred to weakly, and a reference would keep their variables.
sent: dict[int, tuple[int, int, frozenset[int]]] = {}
state.resets.append(sent.clear)


def purpose(frame: FrameType, cpu_answer: object, gpu_answer: object, how: int = lookahead.DIRECT) -> int:
    found, compared = SHOWS, False
    for _ in range(MOST_CALLERS):
        if sent and _is_on_its_way(frame):
            return HAS_CPU_VERSION
        own, returned, agreeing_lines, is_comparison = _read(frame, cpu_answer, gpu_answer, how)
        if compared and own == HAS_CPU_VERSION:
            break
        if agreeing_lines:
            if len(sent) >= _MOST_FRAMES:
                sent.clear()
            sent[id(frame)] = (id(frame.f_code), frame.f_lasti, agreeing_lines)
        if returned is None:
            return found if own == SHOWS else own
        if frame.f_back is None or frames.owner(frame.f_back) <= frames.FRAMEWORK:
            break
        found, compared = min(found, own), compared or is_comparison
        frame, (cpu_answer, gpu_answer, how) = frame.f_back, returned
    return DECIDES


def asks_anew(frame: FrameType) -> None:
    """Forgets where an earlier frame at this address was sent from the same question."""
    if sent.get(id(frame), ())[:2] == (id(frame.f_code), frame.f_lasti):
        sent.pop(id(frame), None)


def _is_on_its_way(frame: FrameType) -> bool:
    asks_anew(frame)
    code, _, lines = sent.get(id(frame), (0, 0, frozenset()))
    return code == id(frame.f_code) and frame.f_lineno in lines


@once_per_site
def _read(scope: Scope, cpu_answer: object, gpu_answer: object, how: int) -> _Reading:
    if type(cpu_answer) is str and handlers.package(scope.frame) in _SHOWING_PACKAGES:
        return _Reading(SHOWS)
    try:
        fork = Fork(scope, Answers(cpu_answer, gpu_answer, how), _ON_CPU)
    except lookahead.MISREAD:
        return _Reading(DECIDES)
    failures = fork.dead_ends(fork.cpu, fork.gpu).values()
    if future.SKIPPING in fork.uses or any(callees.is_skip(failure.error) for failure in failures):
        return _Reading(SKIPS_TEST)
    if failures:
        return _Reading(DECIDES)
    if fork.dead_ends(fork.gpu, fork.cpu) or fork.exits_by_answer():
        return _Reading(EXPECTS_CPU)
    if (lines := fork.cpu_implementation()) is not None:
        return _Reading(HAS_CPU_VERSION, None, lines)
    if future.KEYED in fork.uses or future.ESCAPED in fork.uses:
        return _Reading(DECIDES)
    own = DECIDES if future.TESTED in fork.uses else SHOWS
    if fork.acts_differ():
        # As in `return x.is_cuda and supports(x)`, where the rest of the condition is the only difference.
        if own == DECIDES or not (fork.cpu.returned and fork.cpu.returned.from_answer):
            return _Reading(DECIDES)
        own = DECIDES
    if scope.frame.f_code.co_name in _SHOWING_METHODS:
        return _Reading(own)
    return _Reading(own, fork.returned(), is_comparison=future.COMPARED in fork.uses)
