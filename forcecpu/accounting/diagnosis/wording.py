"""A cause in words: what it is, the user's line, the fix, and then its effects."""

from __future__ import annotations

from collections.abc import Iterator

from .. import text
from .causes import CONSTRUCTOR, DEFAULT_DEVICE, SETTER, Cause, chooses_a_device
from .entries import Line, add_up, amount
from .sources import Sources

_MOST_EFFECTS = 3

# Features that take a GPU if there is one, by a part of their record's `api`.
_FEATURES = {
    "pin_memory": "pass pin_memory=False when the program is to run on the CPU",
    "DataParallel": "leave the model unwrapped when the program is to run on the CPU",
    "profile": "pass activities=[ProfilerActivity.CPU]",
    "torchrun": "give --nproc-per-node a number",
}


def describe(cause: Cause, sources: Sources) -> Iterator[str]:
    entry = cause.entry
    yield f"{_headline(cause)}: {amount(cause.total, 'attempt')}"
    if entry.caller is None or cause.site == entry.caller:
        yield f"at {cause.site}"
    else:
        yield f"at {text.short_path(str(cause.site))}, reached from {entry.caller}"
    if source := sources[entry.caller or cause.site]:
        yield f"| {source}"
    yield f"fix: {_fix(cause, source)}"
    yield from _effects(cause)


def mention(cause: Cause) -> str:
    place = text.short_path(str(cause.entry.shown_at))
    return f"{_headline(cause)}: {amount(cause.total, 'attempt')}, at {place}"


def _headline(cause: Cause) -> str:
    entry = cause.entry
    if cause.sort == DEFAULT_DEVICE:
        return f"{cause.subject} took Paddle's default device, the GPU"
    if cause.sort == SETTER:
        return f"{entry.api} made {entry.device} the default device"
    if cause.sort == CONSTRUCTOR:
        # Its record does not say whether the caller chose the GPU or left a default.
        return f"{entry.api} was set to run on {entry.device}"
    if entry.kind == "kernel":
        return f"{entry.api} exists only for a GPU"
    if entry.kind == "default":
        return f"{entry.api} takes a GPU by default"
    return f"{entry.api} {'puts data on' if entry.kind == 'allocation' else 'uses'} {entry.device}"


def _fix(cause: Cause, source: str) -> str:
    entry = cause.entry
    when = "before that line" if entry.caller else "at the start of the program"
    if cause.sort == DEFAULT_DEVICE:
        return f'call paddle.set_device("cpu") {when}'
    if cause.sort == CONSTRUCTOR:
        fix = 'pass it the CPU, as in use_gpu=False or device="cpu"'
        if any(each.site == each.caller != entry.caller and entry.api in each.inside for each in cause.totals):
            fix += ", and see that the lines below obey it"
        return fix
    if entry.kind == "kernel":
        return "give the program a CPU implementation of it, since the stand-in is there only under forcecpu"
    if entry.kind == "default":
        return next((fix for part, fix in _FEATURES.items() if part in entry.api), "switch that feature off")
    if entry.site != entry.caller and not chooses_a_device(source):
        return 'give that call the device "cpu"; if it takes none, the library\'s own line has to change'
    if ".cuda(" in source or (entry.api.endswith(".cuda") and entry.site == entry.caller):
        return 'drop .cuda(), or write .to(device) with a device that can be "cpu"'
    if cause.sort == SETTER or entry.kind == "allocation" or entry.api.endswith("Place"):
        return 'use "cpu" there, or a device that the program\'s own flag chooses'
    return "skip that call when the program is to run on the CPU"


def _effects(cause: Cause) -> Iterator[str]:
    """The user's other lines at which the cause took memory, largest first."""
    by_line: dict[Line, list[list[int]]] = {}
    for entry, total in cause.totals.items():
        if entry.shown_at != cause.entry.shown_at and total[0]:
            by_line.setdefault(entry.shown_at, []).append(total)
    ranked = sorted(((add_up(totals)[0], line) for line, totals in by_line.items()), key=lambda each: -each[0])
    for nbytes, line in ranked[:_MOST_EFFECTS]:
        yield f"led to {text.size(nbytes)} at {text.short_path(str(line))}"
    if len(ranked) > _MOST_EFFECTS:
        rest = ranked[_MOST_EFFECTS:]
        yield f"led to {text.size(sum(nbytes for nbytes, _ in rest))} at {text.counted(len(rest), 'more line')}"
