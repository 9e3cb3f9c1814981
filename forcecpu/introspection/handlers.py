"""Finds what a frame, and the frames above it, would do with an exception."""

from __future__ import annotations

from collections.abc import Container, Iterator
from types import FrameType
from typing import NamedTuple

from . import frames, future
from .graph import graph_of
from .lookahead import DIRECT, MISREAD, Reader
from .scope import UNKNOWN, Scope, once_per_site


class Handler(NamedTuple):
    """`carries_on` is false for one that ends the program. After an idle one, the frame only prints."""

    carries_on: bool
    catches_everything: bool = False
    sets_something: bool = False
    is_idle: bool = False


def catching(frame: FrameType, error: type[BaseException]) -> Handler | None:
    """The handler that would stop `error` at the frame's current instruction, or None if it would pass through."""
    return _outcome(frame, error)[0]


def is_caught_above(frame: FrameType, error: type[BaseException]) -> bool:
    """Whether `error`, once it has left `frame`, is caught by a caller that then goes on another way."""
    for caller in program_frames(frame.f_back):
        handler, error = _outcome(caller, error)
        if handler is not None:
            is_meant = is_concerned(caller, frame) or not handler.catches_everything
            return handler.carries_on and is_meant and not is_last_resort(handler, caller)
    return False


def is_last_resort(handler: Handler, frame: FrameType) -> bool:
    """Whether the handler is the one around a whole program, which reports any error and then ends."""
    callers = (caller for caller in program_frames(frame.f_back) if frames.owner(caller) == frames.USER)
    return handler.catches_everything and handler.is_idle and all(map(_is_finished, callers))


def is_concerned(caller: FrameType, origin: FrameType) -> bool:
    """Another package's handler belongs to a test runner, a notebook or a launcher, and is no fallback."""
    return frames.owner(caller) == frames.USER or package(caller) == package(origin)


def package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def program_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        if frames.owner(frame) not in (frames.OURS, frames.STANDARD):
            yield frame
        frame = frame.f_back


def recovery(outcome: future.Future, anyway: Container[future.Act] = ()) -> Handler | None:
    """The handler that stops an exception on the paths of `outcome`, if one does. `anyway` is what `finally` does."""
    if not outcome.recoveries:
        return None
    broad, sets = all(each[0] for each in outcome.recoveries), any(each[1] for each in outcome.recoveries)
    return Handler(True, broad, sets, not sets and _is_idle(outcome, anyway))


def _is_idle(outcome: future.Future, anyway: Container[future.Act] = ()) -> bool:
    return all(act.kind == future.SHOW or act in anyway for acts in outcome.acts.values() for act in acts)


@once_per_site
def _outcome(scope: Scope, error: type[BaseException]) -> tuple[Handler | None, type[BaseException]]:
    """The handler, and the exception that leaves the frame if there is none."""
    try:
        graph = graph_of(scope.frame.f_code)
        outcome, passing = (Reader(scope, graph).throw(each) for each in (error, GeneratorExit))
    except MISREAD:
        # With bytecode that we misread, the program gets the failure that it would get without us.
        return Handler(True), error
    leaving = [ending.error for ending in outcome.endings.values() if ending]
    if error is SystemExit and leaving and not (passing.recoveries and frames.owner(scope.frame) == frames.LIBRARY):
        # A handler that passes some exits on is looking at their status, unless it is a test runner's for everything.
        return None, error
    exits = SystemExit in leaving
    anyway = () if passing.recoveries else frozenset().union(*passing.acts.values())
    return recovery(outcome, anyway) or (Handler(False) if exits else None), leaving[0] if leaving else error


@once_per_site
def _is_finished(scope: Scope) -> bool:
    """Whether the frame does nothing but print, once its call has returned."""
    try:
        outcome = Reader(scope, graph_of(scope.frame.f_code)).answer(UNKNOWN, DIRECT)
    except MISREAD:
        return False
    return _is_idle(outcome) and future.TESTED not in outcome.uses
