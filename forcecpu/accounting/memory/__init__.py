"""`--memory`: the records of what a program would hold on a GPU, and their table."""

from __future__ import annotations

from .. import in_force


def is_wanted() -> bool:
    return in_force.memory
