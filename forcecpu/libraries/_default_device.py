"""The rule for a constructor that has no say in its device."""

from __future__ import annotations

from ..rules import scope
from ..rules.arguments import AUTO
from ..rules.vocabulary import Rule


class OnPaddleDefault(Rule):
    """It builds on Paddle's default device, and so is no attempt once the program has made that the CPU."""

    @property
    def unasked(self) -> str | None:  # type: ignore[override]
        return None if scope.state.chose_cpu.get("paddle", bool)() else AUTO
