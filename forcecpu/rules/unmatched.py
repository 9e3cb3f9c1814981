"""Tells at exit which of the user's rules did nothing, in any process of the run.

The first process that reads a rules file makes an empty file and names it in the environment. Its children add
there what they matched, and leave the report to it: a loader's worker cannot know what its parent has built.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Collection

from .. import isolation
from ..accounting import console, exit_status
from ..patching.patches import Patches
from .rule import Enclosing, FixedAnswer, Rule

VARIABLE = "FORCECPU_RULES_MATCHED"
MOST_LINES = 20

found: set[Rule] = set()
"""The rules whose target has been seen."""

_expected: list[Rule] = []
_matched: set[str] = set()
_shared = ""
_reporter = 0


def expect(patches: Patches, rules: list[Rule]) -> None:
    """Makes `rules` the ones to report on."""
    global _reporter, _shared
    _expected[:] = rules
    if not rules:
        return
    if not _shared and not _reporter:
        _shared = os.environ.get(VARIABLE, "")
        if not os.path.isfile(_shared):
            _shared, _reporter = _new_file(), os.getpid()
            exit_status.callbacks.append(_report)
    if _reporter and _shared and os.environ.get(VARIABLE) != _shared:
        os.environ[VARIABLE] = _shared
        patches.on_undo(lambda: os.environ.pop(VARIABLE, None))


def note(rule: Rule, reached: Collection[tuple[str, ...]]) -> None:
    """The rule's target was called, and had the arguments `reached`."""
    fresh = {_mark(rule, path) for path in ((), *reached)} - _matched
    _matched.update(fresh)
    if fresh and _shared and _reporter != os.getpid():
        try:
            descriptor = os.open(_shared, os.O_WRONLY | os.O_APPEND)
            with open(descriptor, "wb") as file:
                file.write("".join(f"{mark}\n" for mark in fresh).encode())
        except OSError:
            # The first process has ended, and nobody is left to tell.
            return


def _mark(rule: Rule, path: tuple[str, ...] = ()) -> str:
    return ascii((rule.name, *path))


def _new_file() -> str:
    try:
        descriptor, path = isolation.load("tempfile").mkstemp(prefix="forcecpu-rules-")
    except OSError:
        return ""
    os.close(descriptor)
    return path


def _report() -> None:
    if _reporter != os.getpid():
        return
    try:
        with open(_shared, encoding="ascii", errors="replace") as file:
            _matched.update(file.read().splitlines())
        os.remove(_shared)
    except OSError:
        pass
    lines = [f"{_subject(rule)} {fault}" for rule in _expected if (fault := _fault(rule))]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"and {len(lines) - MOST_LINES} more rules never matched"]
    if lines:
        console.warning(*lines)


def _subject(rule: Rule) -> str:
    return f"{rule.source} {rule.name}" if isinstance(rule, Enclosing) else f"{rule.source}: the rule for {rule.name}"


def _fault(rule: Rule) -> str | None:
    if _mark(rule) in _matched:
        missed = [".".join(path) for path in rule.arguments if _mark(rule, path) not in _matched]
        return f"never matched {', '.join(missed)}: no call had such an argument" if missed else None
    if isinstance(rule, FixedAnswer):
        return "never matched: that line asked no question about the GPU"
    if rule in found:
        return "never matched: it was never called"
    loaded = [(module, path) for module, path in rule.locations() if module in sys.modules]
    if not loaded:
        return "never matched: its module was never imported"
    module, path = loaded[-1]
    return f"never matched: no {'.'.join(path)} was found in {module}"
