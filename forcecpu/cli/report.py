"""`--report`: the causes of a log's attempts with their fixes, a table of its call sites, and what `--memory` found."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..accounting import diagnosis, text
from ..accounting.diagnosis.entries import Entry, Line, Totals, add_up, amount
from ..accounting.diagnosis.sources import Sources
from ..accounting.memory import table as memory_table
from ..settings import SettingsError
from . import output
from .logreader import LogReader

MOST_SITES = 20_000
MOST_CAUSES = 20
MOST_MEASUREMENTS = 10
_MOST_PARTS = 1000
_MOST_PROCESSES = 100_000


class Group(NamedTuple):
    inside: tuple[str, ...]
    reached_from: Line | None
    """The user's line, for call sites in libraries."""


class Tally:
    """Bytes and count for each call site, in memory that does not grow with the log."""

    def __init__(self, records: Iterable[dict[str, Any]]) -> None:
        self.sites: Totals = {}
        self.processes: set[int] = set()
        self.unlisted = [0, 0]
        # The latest of `--memory`: each is a peak, and then the sub-models of its process.
        self.measurements: list[list[dict[str, Any]]] = []
        self.earlier_measurements = 0
        for record in records:
            (self._add_memory if record["kind"] == "memory" else self._add)(record)

    def _add_memory(self, record: dict[str, Any]) -> None:
        if record["api"] == "peak":
            self.earlier_measurements += len(self.measurements) == MOST_MEASUREMENTS
            self.measurements = [*self.measurements, [record]][-MOST_MEASUREMENTS:]
            return
        own = [each for each in self.measurements if each[0]["pid"] == record["pid"]]
        if own and len(own[-1]) <= _MOST_PARTS:
            own[-1].append(record)

    def _add(self, record: dict[str, Any]) -> None:
        entry = Entry.of(record)
        total = self.sites.get(entry)
        if total is None:
            if len(self.sites) >= MOST_SITES:
                # What takes no memory itself may be the cause of all the rest.
                ranked = sorted(self.sites, key=lambda each: (each.kind != "allocation", self.sites[each]))
                self.unlisted = add_up([self.unlisted, *map(self.sites.pop, ranked[: MOST_SITES // 2])])
            total = self.sites[entry] = [0, 0]
        total[0] += record["bytes"] or 0
        total[1] += 1
        if len(self.processes) < _MOST_PROCESSES:
            self.processes.add(record["pid"])


def run(paths: list[str]) -> int:
    if os.name == "nt":
        paths = [path for pattern in paths for path in _expanded(pattern)]
    reader = LogReader()
    tally = Tally(itertools.chain.from_iterable(map(reader.records, paths)))
    skipped = f"skipped {text.counted(reader.skipped, 'torn or foreign line')}"
    if reader.skipped and not (tally.sites or tally.measurements):
        raise SettingsError(f"no record of forcecpu's in {', '.join(paths)}: {skipped}")
    output.show(itertools.chain(_lines(tally), ["", skipped] if reader.skipped else [], _memory(tally)))
    return 0


def _expanded(pattern: str) -> list[str]:
    """Windows' shells leave * and ? to the program. A bracket is an ordinary letter there."""
    if "*" not in pattern and "?" not in pattern[len(os.path.splitdrive(pattern)[0]) :]:
        return [pattern]
    if not (paths := sorted(glob.glob(pattern.replace("[", "[[]")))):
        raise SettingsError(f"cannot read the log {pattern}: no file matches")
    return paths


def _lines(tally: Tally) -> Iterator[str]:
    sources, total = Sources(tally.sites), add_up([*tally.sites.values(), tally.unlisted])
    if all(entry.kind == "query" for entry in tally.sites):
        yield "no GPU attempts"
        if tally.sites:
            yield from ("", f"{text.counted(total[1], 'query', 'queries')}, with nothing to fix:")
            yield from _table((), tally.sites, sources)
        return
    yield f"{amount(total)}, from {text.counted(len(tally.processes), 'process', 'processes')}"
    yield ""
    yield from diagnosis.lines(tally.sites, sources, MOST_CAUSES // 2, MOST_CAUSES, "their call sites are below")
    groups = _grouped(tally.sites)
    rest = "outside known constructors" if any(group.inside for group in groups) else "called directly"
    for group, sites in sorted(groups.items(), key=lambda each: add_up(each[1].values()), reverse=True):
        yield ""
        parts = [f"inside {' > '.join(group.inside)}"] if group.inside else []
        parts += [f"reached from {group.reached_from}"] if group.reached_from else []
        if parts or len(groups) > 1:
            yield f"{', '.join(parts) or rest}: {amount(add_up(sites.values()))}"
        if group.reached_from and (source := sources[group.reached_from]):
            yield f"| {source}"
        yield from _table(group.inside, sites, sources)
    if tally.unlisted[1]:
        yield ""
        yield f"not listed, because there are too many call sites: {amount(tally.unlisted)}"


def _memory(tally: Tally) -> Iterator[str]:
    if tally.earlier_measurements:
        yield from ("", f"not listed: {text.counted(tally.earlier_measurements, 'earlier measurement')} of memory")
    for records in tally.measurements:
        yield ""
        yield from memory_table.lines(records)


def _grouped(sites: Totals) -> dict[Group, Totals]:
    """By enclosing constructors and the user's line. A constructor's own line joins what happened inside it."""
    plain = {entry: Group(entry.inside, None if entry.caller == entry.site else entry.caller) for entry in sites}
    existing = set(plain.values())
    groups: dict[Group, Totals] = {}
    for entry, group in plain.items():
        if entry.kind == "constructor":
            own = (Group((*entry.inside, entry.api), line) for line in (entry.caller, None))
            group = next(filter(existing.__contains__, own), group)
        groups.setdefault(group, {})[entry] = sites[entry]
    return groups


def _table(inside: tuple[str, ...], sites: Totals, sources: Sources) -> Iterator[str]:
    totals: Totals = {}
    for entry, total in sites.items():
        row = entry._replace(device="", caller=None)
        totals[row] = add_up([totals[row], total]) if row in totals else total
    ranked = sorted(totals, key=lambda row: (row.inside != inside, row.kind != "query", totals[row]), reverse=True)
    rows = [("bytes", "count", "kind", "API", "call site")]
    for row in ranked:
        nbytes, count = totals[row]
        api = f"{row.api} = {row.answer}" if row.answer else row.api
        rows.append((text.size(nbytes) if nbytes else "-", str(count), row.kind, api, str(row.site)))
    header, *lines = text.table(rows, right_aligned=(0, 1))
    yield f"  {header}"
    for row, line in zip(ranked, lines):
        yield f"  {line}"
        if source := sources[row.site]:
            yield f"  {' ' * header.index('kind')}| {source}"
