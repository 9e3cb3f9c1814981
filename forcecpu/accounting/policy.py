"""Decides what becomes of each attempt, and keeps the tally.

Wrappers never read the mode. They ask about the call in progress, and the answer depends on the mode and the scope.
"""

from __future__ import annotations

import os
from _collections import deque  # type: ignore[import-not-found]
from _contextvars import ContextVar
from _thread import get_ident
from sys import _getframe
from time import time

from ..introspection import frames
from ..introspection.frames import USER, owners
from ..settings import SHARING
from . import callers, exit_status, in_force, sinks, summary
from .errors import GpuAttemptError
from .record import Attempt, Query, Site

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

MOST_RECENT = 10_000
MOST_SITES = 10_000
# What takes the GPU even if it is not explicit. Any other such call, as one that sets a flag, takes nothing yet.
_TAKING = ("default", "constructor", "allocation")

# The tally is the process's: `attempts()` and the diagnosis at exit outlast an activation.
_sites: dict[tuple[object, ...], Site] = {}
_recent: deque[tuple[Site, float, int | None]] = deque(maxlen=MOST_RECENT)
# What an earlier cell or a parent did, and may be the cause of what comes next.
_earlier: deque[Site] = deque(maxlen=1000)
_unlisted = 0
# The enclosing constructors, or None while an attempt that is already counted is carried out.
_scope: ContextVar[tuple[str, ...] | None] = ContextVar("forcecpu_scope", default=())
_kept_on_cpu = ContextVar("forcecpu_kept_on_cpu", default=False)
sub_model: ContextVar[Any] = ContextVar("forcecpu_sub_model", default=None)
"""The scope of the sub-model that is running on the CPU beside a real GPU."""


def on_cpu() -> bool:
    """The decision for a call that is no attempt in itself, or whose size is known only once it has run."""
    return in_force.enforcing or (_kept_on_cpu.get() and in_force.action is not None)


def shares_gpu() -> bool:
    """Whether sub-models run on the CPU beside a real GPU."""
    return in_force.mode in SHARING


def note_training(model: str) -> None:
    """If the GPU fills up later, as in the backward pass, a hint names this class."""
    in_force.training = model


def in_sub_model() -> bool:
    """Whether a library or a kernel has to use the CPU for this call, although the GPU is there."""
    return (scope := sub_model.get()) is not None and scope.thread == get_ident()


def request(
    kind: str,
    framework: str,
    api: str,
    device: str | None,
    nbytes: int | None = None,
    explicit: bool = True,
    depth: int = 2,
) -> bool:
    """Accounts for one attempt. True means "do it on the CPU", False "call the original untouched".

    Raises GpuAttemptError in strict mode. The kind "default" and what is not `explicit` need strict defaults for that.
    The search for the call site starts `depth` frames up, which only a hot path needs to say.
    """
    action = in_force.action
    inside = _scope.get()
    if action is None or inside is None:
        return on_cpu()
    is_bordered = False
    if action != "redirected" and (_kept_on_cpu.get() if action == "allowed" else _is_let_pass(kind, explicit)):
        action = "redirected"
    elif is_bordered := action == "allowed" and in_sub_model():
        action, name = "redirected", sub_model.get().name
        inside = inside if name in inside else (name, *inside)
    try:
        frame = _getframe(depth)
    except ValueError:
        frame = _getframe(1)
    place: object = frame.f_code.co_filename
    if owners.get(place) != USER:  # type: ignore[call-overload]
        frame, place = callers.find(frame)
    key = (place, frame.f_lineno, api, device, kind, inside, action)
    site = _sites.get(key)
    if site is None:
        site = _add_site(key, Site(kind, framework, api, device, frame, inside, action, explicit))
    site.count += 1
    if nbytes:
        site.bytes += nbytes
    _record(site, nbytes, frame)
    if site.count == 1:
        summary.announce(site, summary.describe(site, nbytes))
    if is_bordered:
        # The border turns the framework's own calls to the CPU, beneath its wrappers.
        return kind in ("constructor", "kernel")
    if action == "blocked":
        message = summary.refusal(site)
        exit_status.blocked[1:] = [message]
        raise GpuAttemptError(message)
    if action == "redirected" and explicit and kind != "default":
        in_force.requested.add((framework, device))
    return action == "redirected"


def _is_let_pass(kind: str, explicit: bool) -> bool:
    """Whether strict mode redirects this attempt instead of blocking it."""
    return (not explicit or kind == "default") and not (in_force.strict_defaults and kind in _TAKING)


def query(framework: str, api: str, device: str | None, pretended: object = None, *, answer: object = None) -> bool:
    """Logs a question about the GPU. True means "answer for the CPU", False "ask the framework".

    What the program is told goes into `answer` if it is the truth, and into `pretended` if it is not. A line is
    logged once for each of the two.
    """
    inside, decision = _scope.get(), on_cpu()
    if in_force.action is None or inside is None:
        return decision
    frame = frames.call_site()
    key = (frame.f_code.co_filename, frame.f_lineno, api, pretended is None)
    site = _sites.get(key)
    if site is None:
        action = "redirected" if decision else "allowed"
        # Putting an answer into words may ask the framework more questions.
        with already_counted():
            new = Query(framework, api, device, frame, inside, action, answer=answer, pretended=pretended)
        site = _add_site(key, new)
        _record(site, None, frame)
    if pretended is not None:
        summary.announce(site, f"{api} answered {pretended} so that the program goes on")
    return decision


class already_counted:
    """`with already_counted():` keeps the attempts beneath one that was just reported from counting again."""

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        self._token = _scope.set(None)

    def __exit__(self, *error: object) -> None:
        _scope.reset(self._token)


class inside:
    """`with inside(name):` ties the attempts of the block, in this thread or task, to a constructor.

    With `on_cpu`, they are kept on the CPU even in a mode that leaves the GPU to the program.
    """

    def __init__(self, name: str, on_cpu: bool = False) -> None:
        self._name, self._on_cpu = name, on_cpu

    def __enter__(self) -> None:
        outer = _scope.get()
        self._token = _scope.set(None if outer is None else (*outer, self._name))
        self._kept = _kept_on_cpu.set(self._on_cpu or _kept_on_cpu.get())

    def __exit__(self, *error: object) -> None:
        _kept_on_cpu.reset(self._kept)
        _scope.reset(self._token)


def attempts() -> list[Attempt]:
    """This process's attempts, oldest first: the latest 10,000 at most. The log keeps them all."""
    pid = os.getpid()
    return [site.attempt(when, pid, nbytes) for site, when, nbytes in _recent.copy()]


def show_summary() -> None:
    """Prints the diagnosis of what has happened since it was last printed."""
    if in_force.log is not None:
        in_force.log.check()
    summary.show([*_earlier, *_sites.values()], _unlisted)
    _start_counting_again()


def note_withheld(module: str, asker: FrameType, has_stand_in: Callable[[], object]) -> None:
    """`module` was not served, which a hint will say if the program dies for want of it. Only then is it looked up."""
    if on_cpu():
        in_force.withheld[module, asker.f_code.co_filename, asker.f_lineno or 0] = has_stand_in


def queries() -> list[Query]:
    return [site for site in [*_earlier, *_sites.values()] if isinstance(site, Query)]


def _start_counting_again() -> None:
    global _unlisted
    for site in list(_sites.values()):
        site.count = site.bytes = 0
        if site.kind != "allocation":
            _earlier.append(site)
    _sites.clear()
    _unlisted = 0


def _record(site: Site, nbytes: int | None, frame: FrameType) -> None:
    now = time()
    _recent.append((site, now, nbytes))
    if (log := in_force.log) is not None:
        log.write(site, now, nbytes)
    if sinks.ids:
        # What a sink itself asks of a framework must not come back to it.
        with already_counted():
            sinks.emit(site.attempt(now, os.getpid(), nbytes), summary.describe(site, nbytes), frame)


def _add_site(key: tuple[object, ...], new: Site) -> Site:
    global _unlisted
    if len(_sites) >= MOST_SITES:
        # Generated code can make call sites without end; the diagnosis needs the largest, and their causes.
        ranked = sorted(_sites.copy().items(), key=lambda item: (item[1].kind != "allocation", item[1].bytes))
        for stale, site in ranked[: MOST_SITES // 2]:
            _sites.pop(stale, None)
            _unlisted += site.count
    return _sites.setdefault(key, new)


def _forget_parent() -> None:
    _start_counting_again()
    _recent.clear()
    exit_status.blocked.clear()


exit_status.callbacks.insert(0, show_summary)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
