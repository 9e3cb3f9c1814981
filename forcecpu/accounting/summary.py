"""What stderr says: a line for each new call site, and a table at exit."""

from __future__ import annotations

import os

from . import console, text
from .record import Site

MOST_LINES = 20
MOST_ROWS = 10

muted: list[object] = []
"""While this holds anything, new call sites are not announced."""
_announced: set[str] = set()


def announce(site: Site, message: str) -> None:
    """Says `message` about the site's line, unless that line has been mentioned or too many have."""
    if muted or len(_announced) > MOST_LINES or site.place in _announced:
        return
    _announced.add(site.place)
    if len(_announced) > MOST_LINES:
        console.info("further call sites are counted, not shown; --log FILE keeps them all")
    else:
        console.info(f"{site.place}: {message}")


def describe(site: Site, nbytes: int | None) -> str:
    if site.kind == "query":
        return f"{site.api} asked about {site.device or 'a GPU'}"
    outcome = {"redirected": "kept on the CPU", "blocked": "blocked", "allowed": "allowed"}[site.action]
    if site.kind == "kernel":
        return f"{site.api} {'served by a CPU stand-in' if site.action == 'redirected' else outcome}"
    verb = "would have used" if site.kind == "default" else "asked for"
    amount = "" if nbytes is None else f"{text.size(nbytes)} on "
    return f"{site.api} {verb} {amount}{site.device or 'a GPU'}, {outcome}"


def show(sites: list[Site], unlisted: int) -> None:
    """The table at exit. `unlisted` counts attempts whose sites were dropped to bound memory."""
    totals: dict[tuple[str, str], list[int]] = {}
    actions = set()
    for site in sites:
        if site.kind != "query":
            total = totals.setdefault((site.place, site.api), [0, 0])
            total[0] += site.bytes
            total[1] += site.count
            actions.add(site.action)
    if not totals:
        return
    ranked = sorted(totals.items(), key=lambda row: row[1], reverse=True)
    rows = [("call site", "API", "count", "bytes")]
    rows += [(*key, str(count), text.size(nbytes) if nbytes else "-") for key, (nbytes, count) in ranked[:MOST_ROWS]]
    count = unlisted + sum(total[1] for total in totals.values())
    lines = [f"{text.counted(count, 'GPU attempt')} {' or '.join(sorted(actions))} in process {os.getpid()}"]
    lines += ["  " + line for line in text.table(rows, right_aligned=(2, 3))]
    if len(ranked) > MOST_ROWS:
        lines.append(f"  and {len(ranked) - MOST_ROWS} more; see --log and --report")
    console.info(*lines)


def reset() -> None:
    _announced.clear()
