"""One attempt, and the call site that it shares with its repeats."""

from __future__ import annotations

from .. import pickling
from ..introspection import frames
from . import callers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

FORMAT_VERSION = 1
_LONGEST_ANSWER = 200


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

    FIELDS = "v time pid kind framework api device bytes file line function inside action caller_file caller_line"

    def __init__(
        self,
        kind: str,
        framework: str,
        api: str,
        device: str | None,
        frame: FrameType,
        inside: Any,
        action: str,
        explicit: bool = False,
    ) -> None:
        self.kind, self.framework, self.api, self.device = kind, framework, api, device
        self.file, self.line, self.function = frames.file_name(frame), frame.f_lineno or 0, frame.f_code.co_name
        # Unlike `file`, this finds the source of a notebook's cell.
        self.code_file = frame.f_code.co_filename
        self.place = f"{self.file}:{self.line}"
        caller = callers.users_frame(frame)
        self.caller_file = None if caller is None else frames.file_name(caller)
        self.caller_line = None if caller is None else caller.f_lineno or 0
        self.users_place = self.place if caller is None else f"{self.caller_file}:{self.caller_line}"
        self.inside, self.action, self.explicit = inside, action, explicit and kind != "default"
        self.count = self.bytes = 0
        # The log's line for this site, with blanks for time and size.
        self.template = b""

    def attempt(self, time: float, pid: int, nbytes: int | None) -> Attempt:
        own = {"v": FORMAT_VERSION, "time": time, "pid": pid, "bytes": nbytes, "inside": list(self.inside)}
        return Attempt({name: own[name] if name in own else getattr(self, name) for name in self.FIELDS.split()})


class Query(Site):
    """A line that asks about the GPU, with the answer that it got."""

    FIELDS = f"{Site.FIELDS} answer pretended"

    def __init__(self, *site: Any, answer: object, pretended: object) -> None:
        super().__init__("query", *site)
        self.pretended = pretended is not None
        self.answer = _as_json(pretended if self.pretended else answer)


class Memory(Site):
    """A figure of `--memory`, which is no attempt. `place` holds the fields of a call site, and `more` its own."""

    def __init__(
        self, framework: str, api: str, device: str | None, nbytes: int, place: dict[str, Any], **more: Any
    ) -> None:
        self.kind, self.framework, self.api, self.device = "memory", framework, api, device
        self.bytes, self.inside, self.action, self.template = nbytes, (), "redirected", b""
        vars(self).update(place, **more, FIELDS=" ".join((Site.FIELDS, *more)))


def _as_json(value: object) -> object:
    if value is None or type(value) in (bool, int):
        return value
    if isinstance(value, (tuple, list)) and all(type(item) in (int, str) for item in value):
        return list(value[:_LONGEST_ANSWER])
    return str(value)[:_LONGEST_ANSWER]
