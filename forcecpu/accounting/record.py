"""One attempt, and the call site that it shares with its repeats."""

from __future__ import annotations

from .. import pickling

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMAT_VERSION = 1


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
    """Everything that repeated attempts have in common, with their running totals."""

    def __init__(
        self,
        kind: str,
        framework: str,
        api: str,
        device: str | None,
        file: str,
        line: int,
        function: str,
        inside: tuple[str, ...],
        action: str,
    ) -> None:
        self.kind = kind
        self.framework = framework
        self.api = api
        self.device = device
        self.file = file
        self.line = line
        self.function = function
        self.inside = inside
        self.action = action
        self.count = 0
        self.bytes = 0
        # The log's line for this site, with blanks for time and size.
        self.template = b""

    def attempt(self, time: float, pid: int, nbytes: int | None) -> Attempt:
        return Attempt(
            v=FORMAT_VERSION,
            time=time,
            pid=pid,
            kind=self.kind,
            framework=self.framework,
            api=self.api,
            device=self.device,
            bytes=nbytes,
            file=self.file,
            line=self.line,
            function=self.function,
            inside=list(self.inside),
            action=self.action,
        )
