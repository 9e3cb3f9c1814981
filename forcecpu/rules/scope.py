"""What the known constructors that are now running mean for the calls inside them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..accounting import policy
from ..state import State

DECIDED = "one of them has an argument that chose the device"
MOVED = "one of them was meant for the GPU, whatever it was told"
TOLD_CPU = "one of them was meant for the GPU, and was told the CPU instead"
WEIGHED = "one of them will log the weights that it returns"

_facts: ContextVar[frozenset[str]] = ContextVar("forcecpu_constructors", default=frozenset())


class _State(State):
    def __init__(self) -> None:
        self.warned: set[str] = set()
        # By framework. Some of its patches wait for a request, which it never sees if a rule has moved the model.
        self.on_moved: dict[str, Callable[[], None]] = {}
        # By framework, whether its default device is the CPU by the program's own choice.
        self.chose_cpu: dict[str, Callable[[], bool]] = {}


state = _State()


def holds(fact: str) -> bool:
    return fact in _facts.get()


@contextmanager
def constructor(name: str, facts: dict[str, bool]) -> Iterator[None]:
    token = _facts.set(_facts.get().union(fact for fact, is_true in facts.items() if is_true))
    try:
        with policy.inside(name):
            yield
    finally:
        _facts.reset(token)
