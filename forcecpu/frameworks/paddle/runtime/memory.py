"""A GPU's memory statistics: what Paddle's allocator holds, less the tensors that are somewhere else.

The allocator also knows the activations that only autograd keeps. Nothing is counted until the program asks.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

from ....patching.patches import Patches
from ....state import State
from ...common.stubs import Function, first_argument
from .. import compat
from ..core import placement, places
from ..core.placement import HOST, UNDECIDED
from ..core.state import wrap_all_operators


class _Ledger(State):
    def __init__(self) -> None:
        self.is_open = False
        self.blocks: weakref.WeakValueDictionary[tuple[int, int], _Block] = weakref.WeakValueDictionary()
        self.holders: dict[int, tuple[Any, _Block]] = {}
        self.held: Counter[int] = Counter()
        self.peaks: Counter[int] = Counter()
        # The host's unlisted tensors from before the first question.
        self.older_on_host = 0
        self.allocator_peak = 0
        self.listener: Callable[[int], None] | None = None


_ledger = _Ledger()


class _Block:
    """Memory that listed tensors share. It lives as long as one of them does."""

    def __init__(self, where: int) -> None:
        self.where, self.size, self.held = where, 0, _ledger.held

    def grow(self, size: int) -> None:
        if size > self.size:
            added, self.size = size - self.size, size
            self.held[self.where] += added
            _sample(added if self.where != main_gpu() else 0)

    def __del__(self) -> None:
        if _ledger is not None and self.held is _ledger.held and _ledger.is_open:
            _sample()
            self.held[self.where] -= self.size


def install(patches: Patches) -> None:
    patches.on_undo(_close)


def _close() -> None:
    placement.observer, _ledger.is_open = None, False


def open_ledger(listener: Callable[[int], None]) -> None:
    """Starts counting without a question. `listener` is told where each new tensor is, once it has been entered."""
    _open()
    _ledger.listener = listener


def _open() -> None:
    if placement.observer is not None:
        return
    placement.observer = _observe
    for mark in list(placement.off_default.values()):
        _enter(mark(), mark.placement)
    if placement.default == HOST:
        wrap_all_operators.fire()
        charge_host(unlisted())
    _ledger.is_open = True


def _observe(tensor: Any, where: int) -> None:
    _enter(tensor, where)
    if _ledger.listener is not None:
        _ledger.listener(where)


def _enter(tensor: Any, where: int) -> None:
    key, holders = id(tensor), _ledger.holders
    if (
        where == placement.default != HOST
        or tensor is None
        or not (compat.is_initialized(tensor) and compat.is_dense(tensor))
    ):
        holders.pop(key, None)
        return
    block = _ledger.blocks.setdefault((compat.address(tensor), where), _Block(where))
    # A view may repeat its elements, and then it has more of them than its memory holds.
    block.grow(placement.size_of(tensor) if compat.is_contiguous(tensor) else 0)
    holders[key] = (weakref.ref(tensor, lambda _: holders.pop(key, None)), block)


def main_gpu() -> int:
    """The GPU that is charged with whatever no listed tensor holds."""
    if placement.default != HOST:
        return placement.default
    return min((where for where, size in list(_ledger.held.items()) if where >= 0 and size), default=0)


def in_use(where: int) -> int:
    if where != main_gpu():
        return _ledger.held[where]
    rest = unlisted()
    _ledger.older_on_host = min(_ledger.older_on_host, rest)
    return _ledger.held[where] + rest - _ledger.older_on_host


def unlisted() -> int:
    return max(0, compat.allocated() - sum(_ledger.held.values()))


def charge_host(nbytes: int) -> None:
    """So much of what is unlisted is the host's."""
    _ledger.older_on_host = max(0, nbytes)


def restart_allocator_peak() -> int:
    """Returns the allocator's peak afterwards."""
    _sample()
    return _ledger.allocator_peak


def _sample(just_added: int = 0) -> None:
    """Runs whenever the other devices' share changes, so that it was constant while the allocator reached its peak."""
    if not _ledger.is_open:
        return
    main, peak = main_gpu(), compat.allocated(peak=True)
    above = peak - compat.allocated() if peak > _ledger.allocator_peak else 0
    for where in {main, *_ledger.held}:
        extra = above + just_added if where == main and above else 0
        _ledger.peaks[where] = max(_ledger.peaks[where], in_use(where) + extra)
    compat.reset_allocator_peak("Allocated", 0)
    _ledger.allocator_peak = compat.allocated(peak=True)


def _asking(answer: Function) -> Function:
    def ask(*args: Any, **kwargs: Any) -> Any:
        _open()
        _sample()
        device = first_argument(args, kwargs)
        where = device if type(device) is int else places.placement_named(places.name_of(device))
        return answer(
            UNDECIDED if placement.default == UNDECIDED else where if where >= 0 else max(placement.current, 0)
        )

    return ask


def _peak(where: int) -> int:
    return _ledger.peaks[where]


def _reset_peak(where: int) -> None:
    _ledger.peaks[where] = in_use(where)


def _print_summary(where: int) -> None:
    print(f"{in_use(where)} bytes allocated on the CPU, {_peak(where)} at the peak")


ANSWERS: dict[str, Function] = {
    **dict.fromkeys("memory_allocated memory_reserved memory_used".split(), _asking(in_use)),
    **dict.fromkeys("max_memory_allocated max_memory_reserved".split(), _asking(_peak)),
    **dict.fromkeys(
        "reset_max_memory_allocated reset_max_memory_reserved reset_peak_memory_stats".split(), _asking(_reset_peak)
    ),
    "memory_summary": _asking(_print_summary),
}
