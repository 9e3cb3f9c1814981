"""Answers "is there a GPU?": truthfully, except where the truth leads straight to a failure."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType

from .. import state
from ..accounting import in_force, policy
from ..introspection import frames
from . import fixed, gpu_checks, gpu_only_variables, transfer_branches
from .gpu_checks import Answer

_COUNTS = (1, 2, 4, 8)

# The kinds of GPU for which the user's code has turned out to have no CPU branch. From then on it is told yes
# everywhere: a later `if is_available(): batch = ...` would otherwise leave the earlier batch in place.
_needed: set[tuple[str, str]] = set()
state.resets.append(_needed.clear)


def always_pretends() -> bool:
    return in_force.pretend == "always" and policy.on_cpu()


def may_pretend() -> bool:
    return in_force.pretend != "never" and policy.on_cpu()


def available(framework: str, api: str, device: str, real: Callable[[], bool], truth: bool = False) -> bool:
    """The answer to a yes-or-no question. `real` is the framework's own; `truth` holds with the GPU hidden."""
    frame = frames.caller()
    if frames.owner(frame) == frames.FRAMEWORK:
        return truth if policy.on_cpu() else real()
    if not policy.on_cpu():
        policy.query(framework, api, device, answer=(found := real()))
        return found
    if fixed.by_line and (chosen := fixed.answer(frame)) is not None:
        policy.query(framework, api, device, chosen or None, answer=chosen)
        return chosen
    pretended = not truth and (always_pretends() or (may_pretend() and _needs_yes(frame, (framework, device))))
    policy.query(framework, api, device, pretended or None, answer=truth)
    return truth or pretended


def _needs_yes(frame: FrameType, gpu: tuple[str, str]) -> bool:
    if frames.owner(frame) == frames.USER and (gpu in _needed or gpu_only_variables.needs_yes(frame)):
        _needed.add(gpu)
        return True
    return gpu_checks.answer_that_passes(frame, False, (True,)) is True


def count(framework: str, api: str, device: str, real: Callable[[], int]) -> int:
    """The number of GPUs: 1 for the user's code, which divides by it, 0 for libraries, or what a check needs."""
    frame = frames.caller()
    owner = frames.owner(frame)
    if owner == frames.FRAMEWORK:
        return 0 if policy.on_cpu() else real()
    if not policy.on_cpu():
        policy.query(framework, api, device, answer=(found := real()))
        return found
    answer = 0
    if may_pretend():
        usual = int(owner == frames.USER or always_pretends())
        answer = gpu_checks.answer_that_passes(frame, usual, _COUNTS[usual:]) or usual
    policy.query(framework, api, device, answer or None, answer=answer)
    return answer


def is_on_gpu(framework: str, api: str, device: str, would_be: bool = False, frame: FrameType | None = None) -> bool:
    """The answer for a tensor that is really on the CPU. `would_be`: it stands for one on the GPU."""
    if would_be and always_pretends():
        policy.query(framework, api, device, True)
        return True
    return (answer_for_gpu_tensor if would_be else pretend_if_required)(framework, api, device, False, True, frame)


def answer_for_gpu_tensor(
    framework: str, api: str, device: str, truth: Answer, gpu_answer: Answer, frame: FrameType | None = None
) -> Answer:
    """Like `pretend_if_required`, but a branch that only moves tensors gets `gpu_answer` too."""
    frame = frame or frames.caller()
    pretends = may_pretend() and frames.owner(frame) >= frames.LIBRARY
    if pretends and transfer_branches.only_moves(frame, truth, gpu_answer):
        policy.query(framework, api, device, gpu_answer)
        return gpu_answer
    return pretend_if_required(framework, api, device, truth, gpu_answer, frame)


def pretend_if_required(
    framework: str, api: str, device: str, truth: Answer, gpu_answer: Answer, frame: FrameType | None = None
) -> Answer:
    """`gpu_answer` inside a GPU check, and otherwise `truth`. Asked in inner loops, so only pretence is logged."""
    if not may_pretend():
        return truth
    frame = frame or frames.caller()
    if frames.owner(frame) == frames.FRAMEWORK or gpu_checks.answer_that_passes(frame, truth, (gpu_answer,)) is None:
        return truth
    policy.query(framework, api, device, gpu_answer)
    return gpu_answer
