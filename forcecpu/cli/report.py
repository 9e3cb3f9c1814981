"""`--report`: a log as a table of call sites, which are the lines to edit for a permanent fix."""

from __future__ import annotations

import itertools
import os
import sys
import tokenize
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..accounting import text
from ..settings import SettingsError
from . import output
from .logreader import LogReader

MOST_SITES = 20_000
_MOST_PROCESSES = 100_000
_LARGEST_SOURCE = 10 << 20
_LONGEST_SOURCE_LINE = 160


class CallSite(NamedTuple):
    inside: tuple[str, ...]
    file: str
    line: int
    api: str
    kind: str


class Tally:
    """Bytes and count for each call site, in memory that does not grow with the log."""

    def __init__(self, records: Iterable[dict[str, Any]]) -> None:
        self.sites: dict[tuple[Any, ...], list[int]] = {}
        self.processes: set[int] = set()
        self.unlisted = [0, 0]
        for record in records:
            self._add(record)

    def _add(self, record: dict[str, Any]) -> None:
        key = (tuple(record["inside"]), record["file"], record["line"], record["api"], record["kind"])
        total = self.sites.get(key)
        if total is None:
            if len(self.sites) >= MOST_SITES:
                for small in sorted(self.sites, key=self.sites.__getitem__)[: MOST_SITES // 2]:
                    self.unlisted = _sum([self.unlisted, self.sites.pop(small)])
            total = self.sites[key] = [0, 0]
        total[0] += record["bytes"] or 0
        total[1] += 1
        if len(self.processes) < _MOST_PROCESSES:
            self.processes.add(record["pid"])


def run(paths: list[str]) -> int:
    reader = LogReader()
    tally = Tally(itertools.chain.from_iterable(map(reader.records, paths)))
    skipped = f"skipped {text.counted(reader.skipped, 'torn or foreign line')}"
    if reader.skipped and not tally.sites:
        raise SettingsError(f"no record of forcecpu's in {', '.join(paths)}: {skipped}")
    output.show(itertools.chain(_lines(tally), ["", skipped] if reader.skipped else []))
    return 0


def _lines(tally: Tally) -> Iterator[str]:
    if not tally.sites:
        yield "no GPU attempts"
        return
    processes = text.counted(len(tally.processes), "process", "processes")
    yield f"{_amount(_sum([*tally.sites.values(), tally.unlisted]))}, from {processes}"
    groups = _grouped(tally)
    for inside, sites in sorted(groups.items(), key=lambda group: _sum(group[1].values()), reverse=True):
        yield ""
        if inside or len(groups) > 1:
            place = f"inside {' > '.join(inside)}" if inside else "outside known constructors"
            yield f"{place}: {_amount(_sum(sites.values()))}"
        yield from _table(inside, sites)
    if tally.unlisted[1]:
        yield ""
        yield f"not listed, because there are too many call sites: {_amount(tally.unlisted)}"


def _grouped(tally: Tally) -> dict[tuple[str, ...], dict[CallSite, list[int]]]:
    """Call sites by enclosing constructors. A constructor's own line joins what happened inside it."""
    scopes = {key[0] for key in tally.sites}
    groups: dict[tuple[str, ...], dict[CallSite, list[int]]] = {}
    for key, total in tally.sites.items():
        site = CallSite(*key)
        own_scope = (*site.inside, site.api)
        scope = own_scope if site.kind == "constructor" and own_scope in scopes else site.inside
        groups.setdefault(scope, {})[site] = total
    return groups


def _table(inside: tuple[str, ...], sites: dict[CallSite, list[int]]) -> Iterator[str]:
    ranked = sorted(sites, key=lambda site: (site.inside != inside, site.kind != "query", sites[site]), reverse=True)
    rows = [("bytes", "count", "kind", "API", "call site")]
    for site in ranked:
        nbytes, count = sites[site]
        rows.append((text.size(nbytes) if nbytes else "-", str(count), site.kind, site.api, f"{site.file}:{site.line}"))
    header, *lines = text.table(rows, right_aligned=(0, 1))
    yield f"  {header}"
    for site, line in zip(ranked, lines):
        yield f"  {line}"
        source = _source(site.file, site.line)
        if source:
            yield f"  {' ' * header.index('kind')}| {source}"


def _source(name: str, number: int) -> str:
    try:
        path = name.encode("utf-8", "surrogateescape") if sys.getfilesystemencoding() == "ascii" else name
        # The path comes from the log, and may by now be a pipe or a huge file.
        if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_SOURCE:
            return ""
        with tokenize.open(path) as file:
            file.reconfigure(errors="replace")  # type: ignore[attr-defined]
            line = next(itertools.islice(file, number - 1, None), "").strip().expandtabs(4)
    except (OSError, ValueError, SyntaxError, LookupError):
        return ""
    return line if len(line) <= _LONGEST_SOURCE_LINE else line[:_LONGEST_SOURCE_LINE] + "..."


def _sum(totals: Iterable[list[int]]) -> list[int]:
    return [sum(column) for column in zip(*totals)]


def _amount(total: list[int]) -> str:
    nbytes, count = total
    return text.counted(count, "GPU attempt") + (f", {text.size(nbytes)}" if nbytes else "")
