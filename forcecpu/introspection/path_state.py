"""The stack and the variables, as far as the reader knows them at one node of the flow graph."""

from __future__ import annotations

from . import values
from .values import NOTHING, Value


class State:
    """`memory` holds what has been stored since the question. Below the stack lie unknown values without end."""

    def __init__(self) -> None:
        self.stack: list[Value] = []
        self.memory: dict[str, Value] = {}
        self.worked = False
        # Nothing has happened since the question but tests.
        self.fresh = True
        # Of the exception that is being handled.
        self.caught_broadly = True
        self.handler_stored = False

    def copy(self) -> State:
        other = State()
        vars(other).update(vars(self), stack=list(self.stack), memory=dict(self.memory))
        return other

    def absorb(self, other: State) -> bool:
        """Keeps what holds for both. Returns whether anything has changed."""
        stack = list(map(values.merge, self.stack[::-1], other.stack[::-1]))[::-1]
        flags = (self.worked or other.worked, self.fresh and other.fresh, self.handler_stored or other.handler_stored)
        changed = flags != (self.worked, self.fresh, self.handler_stored) or len(stack) != len(self.stack)
        changed = changed or any(new is not old for new, old in zip(stack, self.stack))
        self.stack, (self.worked, self.fresh, self.handler_stored) = stack, flags
        for name in {**self.memory, **other.memory}:
            own, theirs = self.memory.get(name), other.memory.get(name, NOTHING)
            if own is not theirs and (merged := values.merge(own or NOTHING, theirs)) is not own:
                self.memory[name], changed = merged, True
        return changed

    def pop(self, count: int) -> list[Value]:
        self.reach(count)
        popped = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return popped

    def reach(self, depth: int) -> None:
        self.stack[:0] = [NOTHING] * (depth - len(self.stack))

    def adjust(self, effect: int) -> None:
        self.pop(max(-effect, 0))
        self.stack += [NOTHING] * effect
