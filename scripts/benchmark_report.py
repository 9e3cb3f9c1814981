"""Measures how the time of `forcecpu --report` grows with the call sites in a log. It fails unless that is linear."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
os.environ["FORCECPU"] = "0"

from forcecpu.cli import report

FEW, MANY = 1_000, 10_000
LIMIT = 20
ROUNDS = 5

# What the record of line N has, besides being an upload on that line of one file.
SHAPES: dict[str, Callable[[int], dict[str, object]]] = {
    "Each a cause": lambda line: {},
    "Effects of one setter": lambda line: (
        {"api": "torch.ones"} if line > 1 else {"kind": "device", "api": "torch.set_default_device"}
    ),
    "Each reaching one line of a library": lambda line: {"file": "site-packages/library.py", "line": 1},
    "Each a constructor, or inside one": lambda line: (
        {"kind": "constructor", "api": f"Model{line}"} if line % 2 else {"inside": [f"Model{line - 1}"]}
    ),
}


def write_log(folder: Path, shape: Callable[[int], dict[str, object]], sites: int) -> str:
    source, log = folder / f"program{sites}.py", folder / f"{sites}.jsonl"
    source.write_text("".join(f"tensor{number} = make({number})\n" for number in range(sites)))
    usual = {"v": 1, "pid": 1, "kind": "allocation", "framework": "torch", "api": "torch.Tensor.cuda"}
    usual.update(device="cuda", bytes=1024, inside=[], file=str(source), caller_file=str(source))
    records = ({**usual, "line": line, "caller_line": line, **shape(line)} for line in range(1, sites + 1))
    log.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(log)


def cpu_seconds(log: str) -> float:
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
        start = time.process_time()
        report.run([log])
        return time.process_time() - start


def main() -> int:
    print(f"| Call sites | {FEW:,}, ms | {MANY:,}, ms | Ratio (limit {LIMIT}x) |\n|---|--:|--:|--:|")
    ratios = []
    for title, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            logs = [write_log(Path(folder), shape, sites) for sites in (FEW, MANY)]
            few, many = map(min, zip(*([cpu_seconds(log) for log in logs] for _ in range(ROUNDS))))
        ratios.append(many / few)
        print(f"| {title} | {few * 1000:.0f} | {many * 1000:.0f} | {ratios[-1]:.1f}x |")
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
