"""For the forked tests of --memory."""

import json
from pathlib import Path

import forcecpu


def measure(program, log="memory.jsonl"):
    """Runs `program()` with --memory. Returns the record of the peak, and those of the sub-models by name."""
    log = Path(log)
    forcecpu.enable(memory=True, log=log)
    program()
    forcecpu.disable()
    peak, *parts = (record for record in map(json.loads, log.read_text().splitlines()) if record["kind"] == "memory")
    assert peak["api"] == "peak"
    return peak, {part["name"]: part for part in parts}


def targets(parts):
    """Each part's target, without its module, and marked if it would move another part too."""
    return {name: part["target"].rpartition(".")[2] + "*" * part["target_is_shared"] for name, part in parts.items()}
