"""Answers "is there a GPU?" and "where is this tensor?", so that the program sees one consistent GPU."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from ..accounting import in_force, policy
from ..introspection import frames, lookahead
from ..state import State
from . import choices, fixed, gpu_checks
from .choices import DECIDES, SHOWS

Answer = TypeVar("Answer")

_COUNTS = (1, 2, 4, 8)
_USUAL = ("cuda", "gpu")
_MOST_LOGGED = 10_000


class _Told(State):
    def __init__(self) -> None:
        # For each framework and kind of GPU on which a GPU check has insisted, how many there have to be.
        self.counts: dict[tuple[str, str], int] = {}
        # Questions about tensors come from inner loops, and the policy needs to hear of each only once.
        self.logged: set[tuple[object, ...]] = set()


_told = _Told()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _told.logged.clear())


def always_pretends() -> bool:
    return in_force.pretend == "always" and policy.on_cpu()


def may_pretend() -> bool:
    return in_force.pretend != "never" and policy.on_cpu()


def is_committed(framework: str, device: str) -> bool:
    """Whether the program has requested this kind of GPU, or has got past a failure by being told that there is one."""
    return (framework, device) in _told.counts or any(
        owner == framework and (name or "").partition(":")[0] == device for owner, name in in_force.requested.copy()
    )


def commit(framework: str, device: str) -> None:
    """The program has been told of this kind of GPU by something other than the framework."""
    _told.counts.setdefault((framework, device), 1)


def told_count(framework: str, device: str) -> int:
    """How many GPUs the program believes that there are, once it believes in any."""
    return _told.counts.get((framework, device), 1)


def available(framework: str, api: str, device: str, real: Callable[[], bool], truth: bool = False) -> bool:
    """The answer to a yes-or-no question. `real` is the framework's own; `truth` holds with the GPU hidden."""
    return bool(about_gpu(framework, api, device, real, truth, True))


def about_gpu(framework: str, api: str, device: str, real: Callable[[], Any], truth: Any, yes: Any) -> Any:
    """The answer to any question that amounts to "is there a GPU?". `yes` is what a machine with one says."""
    frame = frames.caller()
    if _is_frameworks(frame):
        return truth if policy.on_cpu() else real()
    if not policy.on_cpu():
        truth = real()
    elif truth != yes and _says_yes(frame, (framework, device), truth, yes):
        policy.query(framework, api, device, yes)
        return yes
    policy.query(framework, api, device, answer=truth)
    return truth


def count(framework: str, api: str, device: str, real: Callable[[], int]) -> int:
    """The number of GPUs. The user's code may divide by it, and gets 0 only where it asks whether there are any."""
    frame = frames.caller()
    if _is_frameworks(frame):
        return 0 if policy.on_cpu() else real()
    answer = _count(frame, (framework, device)) if policy.on_cpu() else real()
    policy.query(framework, api, device, (policy.on_cpu() and answer) or None, answer=answer)
    return answer


def is_on_gpu(framework: str, api: str, device: str, would_be: bool = False, frame: FrameType | None = None) -> bool:
    """The answer for a tensor that is really on the CPU. `would_be`: it stands for one on the GPU."""
    return (answer_for_gpu_tensor if would_be else pretend_if_required)(framework, api, device, False, True, frame)


def answer_for_gpu_tensor(
    framework: str,
    api: str,
    device: str,
    truth: Answer,
    gpu_answer: Answer,
    frame: FrameType | None = None,
    how: int = lookahead.DIRECT,
) -> Answer:
    """`gpu_answer`, unless the program only shows it, asserts the truth, or has a complete CPU version to choose."""
    frame = frame or frames.caller()
    if not policy.on_cpu() or _is_frameworks(frame):
        return truth
    says_gpu = fixed.answer(frame) if fixed.by_line else None
    if says_gpu is None:
        if in_force.pretend != "guards":
            says_gpu = in_force.pretend == "always"
        elif (purpose := choices.purpose(frame, truth, gpu_answer, how)) == SHOWS:
            return truth
        else:
            says_gpu = purpose == DECIDES
    if (key := (id(frame.f_code), frame.f_lasti, says_gpu)) not in _told.logged:
        if len(_told.logged) >= _MOST_LOGGED:
            _told.logged.clear()
        _told.logged.add(key)
        policy.query(framework, api, device, gpu_answer if says_gpu else None, answer=None if says_gpu else truth)
    return gpu_answer if says_gpu else truth


def pretend_if_required(
    framework: str, api: str, device: str, truth: Answer, gpu_answer: Answer, frame: FrameType | None = None
) -> Answer:
    """`gpu_answer` inside a GPU check, and otherwise `truth`. Asked in inner loops, so only pretence is logged."""
    frame = frame or frames.caller()
    if not policy.on_cpu() or frames.owner(frame) == frames.FRAMEWORK:
        return truth
    if choices.sent:
        choices.asks_anew(frame)
    says_gpu = fixed.answer(frame) if fixed.by_line else None
    if says_gpu is None:
        says_gpu = in_force.pretend != "never" and gpu_checks.need(frame, truth, gpu_answer) != gpu_checks.NO
    if not says_gpu:
        return truth
    policy.query(framework, api, device, gpu_answer)
    return gpu_answer


def _is_frameworks(frame: FrameType) -> bool:
    return frames.owner(frame) == frames.FRAMEWORK


def _says_yes(frame: FrameType, gpu: tuple[str, str], truth: object, yes: object) -> bool:
    if fixed.by_line and (chosen := fixed.answer(frame)) is not None:
        return chosen
    if in_force.pretend == "never":
        return False
    # A library tries each vendor's GPU in turn, and would use parts of the framework that this build lacks.
    if in_force.pretend == "always" and (gpu[1] in _USUAL or frames.owner(frame) == frames.USER or is_committed(*gpu)):
        return True
    if frames.owner(frame) == frames.USER and is_committed(*gpu):
        return choices.purpose(frame, truth, yes) in (DECIDES, SHOWS)
    need = gpu_checks.need(frame, truth, yes)
    if need == gpu_checks.CERTAINLY:
        _told.counts.setdefault(gpu, 1)
    return need != gpu_checks.NO


def _count(frame: FrameType, gpu: tuple[str, str]) -> int:
    chosen = fixed.answer(frame) if fixed.by_line else None
    if chosen is False or (chosen is None and in_force.pretend == "never"):
        return 0
    some = told_count(*gpu)
    is_needed_as_number = frames.owner(frame) == frames.USER and not gpu_checks.is_yes_or_no(frame)
    usual = some if is_needed_as_number or _says_yes(frame, gpu, 0, some) else 0
    for more in _COUNTS:
        if more > usual and (need := gpu_checks.need(frame, usual, more)):
            if need == gpu_checks.CERTAINLY:
                _told.counts[gpu] = max(more, some)
            return more
    if usual and gpu not in _told.counts and gpu_checks.need(frame, 0, usual) == gpu_checks.CERTAINLY:
        _told.counts[gpu] = usual
    return usual
