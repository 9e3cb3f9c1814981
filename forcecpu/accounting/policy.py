"""Decides what becomes of each attempt, and keeps the tally.

Wrappers never read the mode. They ask about the call in progress, and the answer depends on the mode and the scope.
"""

from __future__ import annotations

import os
from _collections import deque  # type: ignore[import-not-found]
from _contextvars import ContextVar
from sys import _getframe
from time import time

from ..introspection import frames
from ..introspection.frames import USER, owners
from . import callers, exit_status, in_force, sinks, summary
from .errors import GpuAttemptError
from .record import Attempt, Query, Site

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

MOST_RECENT = 10_000
MOST_SITES = 10_000


# The tally is the process's: `attempts()` and the table at exit outlast an activation.
_sites: dict[tuple[object, ...], Site] = {}
_recent: deque[tuple[Site, float, int | None]] = deque(maxlen=MOST_RECENT)
_unlisted = 0
# The enclosing constructors, or None while an attempt that is already counted is carried out.
_scope: ContextVar[tuple[str, ...] | None] = ContextVar("forcecpu_scope", default=())
_kept_on_cpu = ContextVar("forcecpu_kept_on_cpu", default=False)


def on_cpu() -> bool:
    """The decision for a call that is no attempt in itself, or whose size is known only once it has run."""
    return in_force.enforcing or (_kept_on_cpu.get() and in_force.action is not None)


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

    Raises GpuAttemptError in strict mode, unless the kind is "default" or `explicit` is false.
    The search for the call site starts `depth` frames up, which only a hot path needs to say.
    """
    action = in_force.action
    inside = _scope.get()
    if action is None or inside is None:
        return on_cpu()
    if action != "redirected" and (_kept_on_cpu.get() if action == "allowed" else not explicit or kind == "default"):
        action = "redirected"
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
    if action == "blocked":
        message = f"{api} asked for {device or 'a GPU'} at {site.place}, which strict mode forbids"
        exit_status.blocked[1:] = [message]
        raise GpuAttemptError(message)
    if action == "redirected" and explicit and kind != "default":
        in_force.requested.add((framework, device))
    return action == "redirected"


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
            site = _add_site(key, Query(framework, api, device, frame, inside, action, answer, pretended))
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
    """Prints the table of what has happened since it was last printed."""
    global _unlisted
    if in_force.log is not None:
        in_force.log.check()
    summary.show(list(_sites.values()), _unlisted)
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
        # Generated code can make call sites without end; the table needs only the largest.
        for stale, site in sorted(_sites.copy().items(), key=lambda item: item[1].bytes)[: MOST_SITES // 2]:
            _sites.pop(stale, None)
            _unlisted += site.count
    return _sites.setdefault(key, new)


def _forget_parent() -> None:
    global _unlisted
    _sites.clear()
    _recent.clear()
    exit_status.blocked.clear()
    _unlisted = 0


exit_status.callbacks.insert(0, show_summary)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
