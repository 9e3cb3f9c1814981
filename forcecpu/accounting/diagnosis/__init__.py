"""Turns records into causes and fixes, for the closing lines and for `--report`. It loads only when one is due."""

from __future__ import annotations

from collections.abc import Iterator

from .. import text
from ..record import Site
from . import causes, wording
from .entries import Entry, Totals, add_up
from .sources import Sources


def of_sites(sites: list[Site]) -> list[str]:
    """The closing lines, which have to fit on a screen below the program's own."""
    totals: Totals = {}
    for site in sites:
        entry = Entry.of(site.attempt(0, 0, None))
        totals[entry] = add_up([totals.get(entry, [0, 0]), [site.bytes, site.count]])
    return list(lines(totals, Sources(totals), in_full=3, most=7, rest="see --log and --report"))


def lines(totals: Totals, sources: Sources, in_full: int, most: int, rest: str) -> Iterator[str]:
    """The `most` largest causes, in one line each after the first `in_full`. `rest` says where the others are."""
    found = sorted(causes.find(totals, sources), key=lambda cause: cause.total[0], reverse=True)
    for number, cause in enumerate(found[:most], 1):
        first, *others = wording.describe(cause, sources) if number <= in_full else [wording.mention(cause)]
        yield f"{number}. {first}"
        yield from (f"{' ' * len(str(number))}  {line}" for line in others)
    if len(found) > most:
        yield f"and {text.counted(len(found) - most, 'more cause')}; {rest}"
