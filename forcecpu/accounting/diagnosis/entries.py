"""Records that differ only in time, process and size, taken together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Dict, List, NamedTuple

from ...introspection import frames
from .. import text


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class Entry(NamedTuple):
    kind: str
    framework: str
    api: str
    device: str
    inside: tuple[str, ...]
    site: Line
    caller: Line | None
    """The user's own line, if it is known."""
    answer: str

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Entry:
        site, file, number = Line(record["file"], record["line"]), record.get("caller_file"), record.get("caller_line")
        caller = Line(file, number) if type(file) is str and type(number) is int else None
        # Release 0.1.0 wrote no caller.
        if "caller_file" not in record and frames.owner_of_file(site.file) == frames.USER:
            caller = site
        answer = "" if record.get("answer") is None else str(record["answer"]) + " (pretended)" * _pretended(record)
        framework, device = str(record.get("framework")), str(record.get("device") or "a GPU")
        return cls(record["kind"], framework, record["api"], device, tuple(record["inside"]), site, caller, answer)

    @property
    def shown_at(self) -> Line:
        return self.caller or self.site


Totals = Dict[Entry, List[int]]
"""Bytes and count, in the order in which the entries first occurred."""


def add_up(totals: Iterable[list[int]]) -> list[int]:
    return [sum(column) for column in zip([0, 0], *totals)]


def amount(total: list[int], noun: str = "GPU attempt") -> str:
    nbytes, count = total
    return text.counted(count, noun) + (f", {text.size(nbytes)}" if nbytes else "")


def _pretended(record: Mapping[str, Any]) -> bool:
    return record.get("pretended") is True
