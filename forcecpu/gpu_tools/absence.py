"""Decides whether a program that asks a missing tool about the GPU is told of the virtual one."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType

from ..accounting import policy
from ..introspection import frames
from ..kernels.loading import fallbacks
from ..queries import answers, fixed
from ..state import State

_GPUS = (("torch", "cuda"), ("paddle", "gpu"))


class _Told(State):
    def __init__(self) -> None:
        self.of_gpu = False


_told = _Told()


def is_served(api: str, site: FrameType, would_die: Callable[[], bool]) -> bool:
    """Only a program that `would_die` is told, or one that has been told before: the tools agree with each other."""
    if not policy.on_cpu() or frames.owner(site) == frames.FRAMEWORK:
        return False
    served = fixed.answer(site) if fixed.by_line else None
    if served is None:
        served = answers.always_pretends() or (answers.may_pretend() and (_told.of_gpu or would_die()))
        _told.of_gpu |= served
    if served:
        for gpu in _GPUS:
            answers.commit(*gpu)
    policy.query("nvml", api, "cuda", "with the virtual GPU" if served else None, answer=False)
    return served


def is_fatal(error: type[Exception]) -> bool:
    """Whether `error`, raised by the call in progress, would end the program."""
    return not fallbacks.is_expected(error)


def count() -> int:
    return max(answers.told_count(*gpu) for gpu in _GPUS)
