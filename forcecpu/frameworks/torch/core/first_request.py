"""Patches that wait until they are needed, so that a program which never asks for the GPU does not pay for them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from ....accounting import policy
from ....patching.patches import Patches

in_use = False
"""Whether a request has been redirected. Until then every tensor is a host tensor."""

_beginning = False
_lock = threading.RLock()
_patches: Patches | None = None
_waiting: list[Callable[[], object]] = []


def install(patches: Patches) -> None:
    global _patches
    _patches = patches
    patches.on_undo(_reset)


def on_first_use(callback: Callable[[], object]) -> None:
    """Runs `callback` when the program first asks for the GPU, or now if it already has."""
    _waiting.append(callback)
    if in_use:
        _run_waiting()


def begin() -> None:
    global _beginning, in_use
    if in_use or not policy.redirecting:
        return
    # Other threads wait here, since a tensor that they computed meanwhile would be taken for the host's.
    with _lock:
        if not _beginning:
            _beginning = True
            _run_waiting()
            in_use = True


def request(kind: str, api: str, device: str | None, nbytes: int | None = None) -> bool:
    """`policy.request`, for the requests after which tensors may be on the GPU."""
    redirected = policy.request(kind, "torch", api, device, nbytes)
    if redirected and not in_use:
        begin()
    return redirected


def _run_waiting() -> None:
    def run_each(patches: Patches) -> None:
        while _waiting:
            callback = _waiting.pop(0)
            patches.step(getattr(callback, "__qualname__", "torch"), callback)

    if _patches is not None:
        _patches.step("what waits for the first request", run_each, _patches)


def _reset() -> None:
    global _beginning, _patches, in_use
    _patches, in_use, _beginning = None, False, False
    _waiting.clear()


def _after_fork() -> None:
    global _beginning, _lock
    _lock, _beginning = threading.RLock(), in_use


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
