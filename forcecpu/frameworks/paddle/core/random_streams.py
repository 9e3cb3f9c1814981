"""A random stream for the host and for each GPU. Paddle's CPU kernels know one generator, so the streams take turns.

The side that draws first keeps the numbers of a CPU port, with the same seed. The other side's seeds are
scrambled, which keeps the two unrelated.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import unwrap
from threading import RLock
from typing import Any

from ....state import State
from ..compat import core
from . import placement
from .placement import HOST

_get_state, _set_state, _manual_seed, _initial_seed, _random = (
    unwrap(getattr(core.Generator, name))
    for name in ("get_state", "set_state", "manual_seed", "initial_seed", "random")
)
_cpu = core.default_cpu_generator()
# Paddle uses a seed's lower 32 bits. The upper 16 tell a scrambled seed from one that a program gave.
_SCRAMBLE = 0x5CA1_0000_9E37_79B9


class _Streams(State):
    def __init__(self) -> None:
        self.are_apart = False
        # While the streams wait to be separated: the placement that any draws so far were for.
        self.drawn_on: int | None = None
        self.host_is_scrambled = False
        self.gpu_seed = 0
        self.gpus: dict[int, Any] = {}
        # Whose state the CPU's generator holds, and the host's state while that is a GPU's.
        self.loaded = HOST
        self.host_state: Any = None
        self.lock = RLock()


streams = _Streams()


def separate_at_first_use() -> None:
    """Until then, all draws come from the CPU's generator as they do without forcecpu."""
    if not streams.are_apart:
        streams.drawn_on = placement.current


def separate(first: int | None = None) -> None:
    """`first` is the placement that is about to draw."""
    with streams.lock:
        if streams.are_apart:
            return
        streams.gpu_seed = unscrambled(_initial_seed(_cpu))
        heir = placement.current if streams.drawn_on is None else streams.drawn_on
        # A program that asks for the GPU may be sent to the CPU by a rule before it has drawn anything.
        if first is not None and heir >= 0 and _is_freshly_seeded():
            heir = first
        streams.host_is_scrambled = heir >= 0
        if streams.host_is_scrambled:
            _set_state(of_gpu(heir), _get_state(_cpu))
            seed(_cpu, streams.gpu_seed)
        streams.are_apart, streams.drawn_on = True, None
        _load(placement.current)


def _is_freshly_seeded() -> bool:
    copy, fresh = core.Generator(), core.Generator()
    _set_state(copy, _get_state(_cpu))
    _manual_seed(fresh, _initial_seed(_cpu))
    return _random(copy) == _random(fresh)


def rejoin() -> None:
    """Leaves the stream of the default device in the CPU's generator."""
    with streams.lock:
        if streams.are_apart:
            _load(placement.current)
        streams.are_apart, streams.drawn_on = False, None


def of_gpu(index: int) -> Any:
    """The GPU's generator. While its stream is loaded, it is out of date."""
    with streams.lock:
        if index not in streams.gpus:
            streams.gpus[index] = core.Generator()
            seed(streams.gpus[index], streams.gpu_seed)
        return streams.gpus[index]


def seed(generator: Any, value: int) -> Any:
    is_scrambled = generator is _cpu if streams.host_is_scrambled else generator in streams.gpus.values()
    return _manual_seed(generator, value ^ _SCRAMBLE if is_scrambled and value >= 0 else value)


def at_rest(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a generator's method, with every generator holding its own state."""
    if streams.drawn_on is not None:
        separate()
    return draw(HOST, method, *args, **kwargs)


def unscrambled(value: int) -> int:
    return value ^ _SCRAMBLE if value >> 48 == _SCRAMBLE >> 48 else value


def draw(where: int, operator: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `operator` with a placement's stream loaded."""
    if streams.drawn_on is not None:
        separate(where)
    if not streams.are_apart:
        return operator(*args, **kwargs)
    # Operators release the GIL.
    with streams.lock:
        before = streams.loaded
        try:
            _load(where)
            return operator(*args, **kwargs)
        finally:
            _load(before)


@contextmanager
def loaded(where: int) -> Iterator[None]:
    """For compiled code, which draws out of our sight. It may wait for other threads, so it cannot hold the lock."""
    if streams.drawn_on is not None:
        separate(where)
    try:
        leave_loaded(where)
        yield
    finally:
        leave_loaded(placement.current)


def leave_loaded(where: int) -> None:
    if streams.are_apart:
        with streams.lock:
            _load(where)


def _load(where: int) -> None:
    where = where if where >= 0 else HOST
    if where == streams.loaded:
        return
    if streams.loaded == HOST:
        streams.host_state = _get_state(_cpu)
    else:
        _set_state(streams.gpus[streams.loaded], _get_state(_cpu))
    _set_state(_cpu, streams.host_state if where == HOST else _get_state(of_gpu(where)))
    streams.loaded = where


def _start_child() -> None:
    # A forked child, such as a loader's worker, cannot use the GPU. Its seeds give what they give on any machine.
    streams.lock, streams.host_is_scrambled = RLock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: streams.lock.acquire(),
        after_in_parent=lambda: streams.lock.release(),
        after_in_child=_start_child,
    )
