"""The table of one measurement, made from its records. Those of a log may hold anything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Mapping

from .. import text

Record = Mapping[str, Any]

MOST_ROWS = 8
_BAR = 24


def sentence(record: Record) -> str:
    subject = "the peak" if record["api"] == "peak" else _name(record)
    return f"{subject} would take {text.size(record['bytes'])} on {record['device']}"


def lines(records: Sequence[Record]) -> Iterator[str]:
    """`records` are a peak and then its sub-models."""
    peak, parts = records[0], sorted(records[1:], key=_number, reverse=True)
    whose = f"process {peak['pid']} ({peak.get('framework')})"
    if not _number(peak):
        yield f"GPU memory of {whose}: none, since it would put nothing on a GPU"
        return
    yield f"GPU memory of {whose}: {text.size(_number(peak))} at the peak, on {peak.get('device')}{_place(peak)}"
    if 0 < (fused := _number(peak, "with_fused_attention")) < 0.98 * _number(peak):
        yield f"  or about {text.size(fused)} where attention is fused, as it is on most GPUs"
    if parts:
        yield from (f"  {line}" for line in _rows(parts))
    if peak.get("leaves_out"):
        yield f"not counted: {peak['leaves_out']}"
    if parts:
        yield _advice(parts[0])


def _rows(parts: list[Record]) -> list[str]:
    sizes = [(_name(part), _number(part, "weights"), _number(part, "working")) for part in parts]
    scale = _BAR / max(1, *(weights + working for _, weights, working in sizes))
    rows = [("sub-model", "weights", "working", "# weights, + working")]
    if len(sizes) > MOST_ROWS:
        _, weights, working = zip(*sizes[MOST_ROWS - 1 :])
        sizes[MOST_ROWS - 1 :] = [(f"each of {len(weights)} others, at most", max(weights), max(working))]
    for name, own, extra in sizes:
        bar = ("#" * round(own * scale)).ljust(round((own + extra) * scale), "+")
        rows.append((name, text.size(own) if own else "-", text.size(extra) if extra else "-", bar or "."))
    return text.table(rows, right_aligned=(1, 2))


def _advice(part: Record) -> str:
    largest, target = f"largest part: {_name(part)}", part.get("target")
    if target and not part.get("target_is_shared"):
        return f"{largest}. To keep it on the CPU: --only {target}"
    alone = f"{largest}. No class or function is its alone, so pass it to forcecpu.selective.keep_on_cpu"
    return f"{alone}, or move more with it: --only {target}" if target else alone


def _name(part: Record) -> str:
    return str(part.get("name") or part["api"])


def _place(peak: Record) -> str:
    file, line = peak.get("caller_file") or peak["file"], peak.get("caller_line") or peak["line"]
    return f" at {text.short_path(str(file))}:{line}" if file else ""


def _number(record: Record, field: str = "bytes") -> float:
    value = record.get(field)
    return value if isinstance(value, (int, float)) and 0 <= value < 1 << 128 else 0
