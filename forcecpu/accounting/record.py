"""One attempt, and the call site that it shares with its repeats."""

from __future__ import annotations

from .. import pickling
from ..introspection import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

FORMAT_VERSION = 1
_FIELDS = "v time pid kind framework api device bytes file line function inside action".split()


class Attempt(dict):  # type: ignore[type-arg]
    """A line of the log. Its fields read as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.public_class(Attempt), (dict(self),)


class Site:
    """What repeated attempts have in common, with their running totals."""

    def __init__(
        self, kind: str, framework: str, api: str, device: str | None, frame: FrameType, inside: Any, action: str
    ) -> None:
        self.kind, self.framework, self.api, self.device = kind, framework, api, device
        self.file, self.line, self.function = frames.file_name(frame), frame.f_lineno or 0, frame.f_code.co_name
        self.place = f"{self.file}:{self.line}"
        self.inside, self.action = inside, action
        self.count = self.bytes = 0
        # The log's line for this site, with blanks for time and size.
        self.template = b""

    def attempt(self, time: float, pid: int, nbytes: int | None) -> Attempt:
        own = {"v": FORMAT_VERSION, "time": time, "pid": pid, "bytes": nbytes, "inside": list(self.inside)}
        return Attempt({name: own[name] if name in own else getattr(self, name) for name in _FIELDS})
