"""Patches that wait until the program first uses the GPU, so that one that never does pays nothing for them."""

from __future__ import annotations

from collections.abc import Callable

from ....patching.patches import Patches

in_use = False
"""Whether the program has asked for the GPU. Until it has, it keeps the CPU's answers to the last bit."""
_waiting: list[tuple[Patches, str, Callable[[Patches], None]]] = []


def defer(patches: Patches, subject: str, install: Callable[[Patches], None]) -> None:
    _waiting.append((patches, subject, install))
    patches.on_undo(_forget)


def begin() -> None:
    global in_use
    in_use = True
    if _waiting:
        install_deferred()


def install_deferred() -> None:
    due, _waiting[:] = _waiting[:], []
    if not due:
        return
    # A group of its own, because one group never wraps a name twice.
    patches = due[0][0]
    late = Patches(patches.name)
    patches.on_undo(late.undo)
    for _, subject, install in due:
        patches.step(subject, install, late)
    late.rebind()


def _forget() -> None:
    global in_use
    in_use = False
    _waiting.clear()
