"""Measures what watching every class for a GPU switch adds to the import of a large library.

Both sides run under forcecpu, and one has the watching taken out. They take turns, and the ratio is the median
over the pairs, in processor time. It covers switching forcecpu on, the import, and loading the listed names.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess

import environments

LIMIT = 1.05
# The environment and the statement. transformers loads its parts on first use.
IMPORTS = {
    "transformers": ("libraries-torch", "import transformers"),
    "transformers-models": ("libraries-torch", "from transformers import BertModel, Trainer, pipeline"),
    "paddle": ("cpu", "import paddle"),
}
PROGRAM = """
import sys, time
import forcecpu.rules.classes
if sys.argv[1] == "unwatched":
    forcecpu.rules.classes.install = lambda patches, found: None
start = time.process_time()
forcecpu.enable("redirect")
exec(sys.argv[2])
print(time.process_time() - start)
"""


def seconds(python: os.PathLike[str], side: str, statement: str) -> float:
    environ = {name: value for name, value in os.environ.items() if not name.startswith(("FORCECPU", "PYTHONDONT"))}
    environ.update(FORCECPU="0", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
    output = subprocess.check_output([python, "-c", PROGRAM, side, statement], env=environ, text=True)
    return float(output.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=11, help="how often each side runs (default: 11)")
    parser.add_argument("--only", choices=IMPORTS, help="measure one import")
    options = parser.parse_args()
    print("| Import | Watched, ms | Unwatched, ms | Ratio | Limit |\n|---|--:|--:|--:|--:|")
    for venv, statement in [IMPORTS[options.only]] if options.only else IMPORTS.values():
        python = environments.python(venv)
        seconds(python, "watched", statement)  # Writes the bytecode.
        times: dict[str, list[float]] = {"watched": [], "unwatched": []}
        for pair in range(options.pairs):
            for side in sorted(times, reverse=pair % 2 == 1):
                times[side].append(seconds(python, side, statement))
        ratio = statistics.median(ours / plain for ours, plain in zip(*times.values()))
        medians = " | ".join(f"{statistics.median(each) * 1000:,.0f}" for each in times.values())
        limit = f"{LIMIT}x" + (" (missed)" if round(ratio, 2) > LIMIT else "")
        print(f"| `{statement}` | {medians} | **{ratio:.2f}x** | {limit} |", flush=True)


if __name__ == "__main__":
    main()
