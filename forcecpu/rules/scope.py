"""What the known constructors that are now running mean for the calls inside them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Collection, Optional, Tuple

from ..accounting import policy
from ..state import State

DECIDED = "one of them has an argument that chose the device"
MOVED = "one of them was meant for the GPU, whatever it was told"
TOLD_CPU = "one of them was meant for the GPU, and was told the CPU instead"
WEIGHED = "one of them will log the weights that it returns"

_facts: ContextVar[frozenset[str]] = ContextVar("forcecpu_constructors", default=frozenset())
# Each object being built that `inside` names, with the arguments that a rule decides: all, if the rule names none.
_Building = Tuple[object, Optional[Collection[str]]]
_building: ContextVar[tuple[_Building, ...]] = ContextVar("forcecpu_building", default=())


class _State(State):
    def __init__(self) -> None:
        self.warned: set[str] = set()
        # By framework. Some of its patches wait for a request, which it never sees if a rule has moved the model.
        self.on_moved: dict[str, Callable[[], None]] = {}
        # By framework: gives a loader's result and its weights the placement that the loader was asked for.
        self.place_weights: dict[str, Callable[[Any, list[Any], str], None]] = {}
        # The frameworks in which a rule has turned tensors that were meant for the GPU into the host's.
        self.unplaced: set[str] = set()
        # By framework, whether its default device is the CPU by the program's own choice.
        self.chose_cpu: dict[str, Callable[[], bool]] = {}
        # By framework, where it has no function modes: calls a stand-in so that tracking sees one operator.
        self.as_one_operator: dict[str, Callable[[Any, Any, Any], Any]] = {}
        # By framework: whether a device that looks like the CPU is standing in for a GPU.
        self.stands_for_gpu: dict[str, Callable[[object], bool]] = {}


state = _State()


def holds(fact: str) -> bool:
    return fact in _facts.get()


def is_named(instance: object) -> bool:
    return any(each is instance for each, _ in _building.get())


def has_rule(instance: object) -> bool:
    return any(each is instance and ruled is not None for each, ruled in _building.get())


def is_ruled(instance: object, argument: str | None = None) -> bool:
    """Whether a rule decides this argument of the object's constructor, or without one, all of them."""
    rules = (ruled for each, ruled in _building.get() if each is instance and ruled is not None)
    return any(not ruled or argument in ruled for ruled in rules)


def framework_in_use() -> str:
    return next((name for name in ("torch", "paddle") if name in sys.modules), "python")


@contextmanager
def constructor(
    name: str | None, facts: dict[str, bool], instance: object, ruled: Collection[str] | None = None
) -> Iterator[None]:
    """With a `name`, the attempts of the block are inside it."""
    facts_token = _facts.set(_facts.get().union(fact for fact, is_true in facts.items() if is_true))
    token = _building.set(_building.get() + (() if name is None else ((instance, ruled),)))
    try:
        with nullcontext() if name is None else policy.inside(name):
            yield
    finally:
        _building.reset(token)
        _facts.reset(facts_token)
