"""What forcecpu learns about a program belongs to one activation, and ends with it."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

resets: list[Callable[[], object]] = []


class State:
    """The base of each module-level object that holds such things. Its `__init__` runs again at every reset."""

    def __new__(cls) -> Any:
        self: Any = super().__new__(cls)
        resets.append(self.__init__)
        return self


def reset() -> None:
    for action in resets:
        action()
