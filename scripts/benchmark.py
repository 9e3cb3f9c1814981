"""Times programs written for a GPU under forcecpu, beside a float32 port by hand and a naive shim.

The three run as processes of their own and take turns, round by round. The table, in Markdown, has each one's
median round and peak memory. The first run builds an environment and downloads two small models.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import environments

WORKLOADS = Path(__file__).with_name("benchmark_workloads.py")
VARIANTS = ("forcecpu", "port", "naive")
PAIR = VARIANTS[:2]


@dataclass
class Row:
    name: str
    title: str
    workload: str
    limit: float | None
    # "port", or "memory" for the naive shim's peak.
    against: str = "port"
    rounds: int = 15
    # Short rounds vary more between two processes than within one, so those rows start several.
    launches: int = 1
    variants: tuple[str, ...] = VARIANTS
    logged: bool = False


@dataclass
class Cost:
    seconds: list[float] = field(default_factory=list)
    peak: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def ratio_to(self, rival: Cost) -> float:
        """Taken round by round where possible, which cancels the machine's drift."""
        if len(self.seconds) != len(rival.seconds):
            return self.median / rival.median
        return statistics.median(ours / theirs for ours, theirs in zip(self.seconds, rival.seconds))


def tiny(name: str, title: str, workload: str, limit: float | None = None) -> Row:
    return Row(name, title, workload, limit, launches=3, variants=PAIR)


PRECISIONS = {"float": "float32", "half": "`.half()`", "bfloat16": "bfloat16", "autocast": "autocast"}
LIMITS = {key: 1.05 if key == "float" else 1.15 for key in PRECISIONS}


def model(name: str, title: str, workload: str, keys: Iterable[str] = PRECISIONS, **options: Any) -> list[Row]:
    return [
        Row(f"{name}-{key}", f"{title}, {PRECISIONS[key]}", workload.format(key), LIMITS[key], **options)
        for key in keys
    ]


ROWS = [
    tiny("tiny-torch", "Tiny CPU operators, torch", "tiny_torch plain", 1.02),
    tiny("tiny-torch-factories", "The same with factories and `.to()`", "tiny_torch factories", 1.15),
    tiny("tiny-torch-uploaded", "Tiny operators on the host, after one upload", "tiny_torch uploaded"),
    tiny("tiny-torch-gpu", "Tiny operators on the GPU", "tiny_torch gpu", 2.5),
    tiny("tiny-torch-half", "The same with half in use", "tiny_torch half", 2.5),
    tiny("tiny-paddle", "Tiny CPU operators, Paddle", "tiny_paddle plain", 1.02),
    tiny("tiny-paddle-factories", "The same with factories", "tiny_paddle factories", 1.15),
    tiny("tiny-paddle-gpu", "Tiny operators on the GPU, after a download", "tiny_paddle gpu", 2.5),
    tiny("tiny-paddle-half", "The same with half in use", "tiny_paddle half", 2.5),
    Row("mlp", "Small MLP, batch 32, an upload and a download a call", "mlp 32", 1.15, launches=3),
    Row("mlp-log", "The same with `--log`", "mlp 32", 1.30, launches=3, logged=True),
    Row("mlp-single", "The same at batch 1, no log", "mlp 1", None, launches=3),
    *model("resnet", "ResNet-18, batch 8", "resnet18 {} 8"),
    *model("single", "ResNet-18, batch 1", "resnet18 {} 1", ("float", "half", "autocast"), launches=3),
    *model("encoder", "Encoder", "encoder {} plain"),
    *model("fused", "Fused encoder", "encoder {} fused"),
    *model("gpt2", "distilgpt2, 32 tokens", "generation {}", ("float", "half")),
    *model("whisper", "whisper-tiny, 32 tokens", "whisper {}", ("float", "half")),
    Row("cpu-branch", "Convolutions in half, in a program that never asks for a GPU", "cpu_branch", 1.25),
    Row("memory", "`model.half().cuda()`, 1 GB of weights", "gigabyte", 1.15, "memory", 0, 1, ("forcecpu", "naive")),
    Row("paddle-mlp", "Paddle MLP, an upload and a download a call", "paddle_mlp", 1.15, launches=3, variants=PAIR),
    Row("paddle-resnet", "Paddle ResNet-18, batch 2", "paddle_resnet18 float32", 1.05, variants=PAIR),
    Row("paddle-resnet-half", "The same in float16", "paddle_resnet18 float16", 1.15, variants=PAIR),
    Row("predictor", "Paddle predictor, ResNet-18, batch 4", "predictor", 1.05, rounds=21, launches=3),
    Row("start-off", "Python's start, installed and off (port: not installed)", "", 1.05),
    Row("start-runner", "`python -m forcecpu -c pass` (port: `python -c pass`)", "", 3.5),
    Row("attempts", "A million attempts (port: 100,000, its time multiplied by ten)", "", 1.15),
]


class Worker:
    """One variant of a workload, waiting for its turn."""

    def __init__(self, command: list[str | Path]) -> None:
        self._errors = tempfile.TemporaryFile("w+")
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._errors, text=True)

    def wait_until_ready(self) -> None:
        self._answer()

    def round(self) -> tuple[float, int]:
        print(file=self._process.stdin, flush=True)
        seconds, peak = self._answer().split()
        return float(seconds), int(peak)

    def close(self) -> None:
        self._process.communicate()
        self._errors.close()

    def _answer(self) -> str:
        assert self._process.stdout is not None
        answer = self._process.stdout.readline()
        if not answer:
            self._errors.seek(0)
            raise SystemExit(f"{self._process.args} failed:\n{self._errors.read()[-4000:]}")
        return answer


class Benchmark:
    def __init__(self, folder: Path, clock: str) -> None:
        self._python = environments.python("heavy-benchmark")
        self._folder = folder
        self._clock = clock

    def describe(self) -> str:
        script = "from importlib.metadata import version as v; print(v('torch'), v('paddlepaddle'), v('transformers'))"
        torch, paddle, transformers = subprocess.check_output([self._python, "-c", script], text=True).split()
        listing = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
        threads = os.environ.get("OMP_NUM_THREADS") or os.cpu_count()
        return (
            f"{model[1] if model else platform.processor()}, {threads} threads, {self._clock} time; "
            f"Python {platform.python_version()}, torch {torch}, Paddle {paddle}, transformers {transformers}."
        )

    def measure(self, row: Row) -> dict[str, Cost]:
        if row.name.startswith("start"):
            return self._start_up(row)
        if row.name == "attempts":
            return self._attempts()
        costs = {variant: Cost() for variant in row.variants}
        for _ in range(row.launches):
            with contextlib.ExitStack() as stack:
                workers = {
                    variant: stack.enter_context(self._worker(variant, row.workload, row.logged)) for variant in costs
                }
                self._take_turns(workers, costs, row.rounds)
        return costs

    def _worker(self, variant: str, workload: str, logged: bool = False) -> contextlib.closing[Worker]:
        runner: list[str | Path] = ["-m", "forcecpu", *(["--log", self._folder / "log.jsonl"] if logged else [])]
        script: list[str | Path] = [WORKLOADS, variant, self._clock, *workload.split()]
        return contextlib.closing(Worker([self._python, *(runner if variant == "forcecpu" else []), *script]))

    @staticmethod
    def _take_turns(workers: dict[str, Worker], costs: dict[str, Cost], rounds: int) -> None:
        for worker in workers.values():
            worker.wait_until_ready()
        turns, warm_ups = [], {}
        for variant, worker in workers.items():
            warm_ups[variant], costs[variant].peak = worker.round()
            # Half precision left as it is takes many seconds a round, and one round tells enough.
            if not rounds or (variant == "naive" and warm_ups[variant] > max(1, 3 * warm_ups["port"])):
                costs[variant].seconds.append(warm_ups[variant])
            else:
                turns.append(variant)
        for _ in range(rounds):
            turns.reverse()
            for variant in turns:
                # Idle OpenMP threads spin for a while, on the cores that the next process needs.
                time.sleep(0.02)
                seconds, costs[variant].peak = workers[variant].round()
                costs[variant].seconds.append(seconds)

    def _attempts(self) -> dict[str, Cost]:
        with self._worker("forcecpu", "attempts 1000000") as many, self._worker("forcecpu", "attempts 100000") as few:
            many.wait_until_ready()
            few.wait_until_ready()
            before, peak_of_few = few.round()
            seconds, peak = many.round()
            after, _ = few.round()
        return {"forcecpu": Cost([seconds], peak), "port": Cost([10 * before, 10 * after], peak_of_few)}

    def _start_up(self, row: Row) -> dict[str, Cost]:
        # Small environments of their own: other packages' start-up hooks would flatter the ratio.
        bare, installed = (self._folder / name / "bin" / "python" for name in ("bare", "installed"))
        if not bare.exists():
            for python in (bare, installed):
                venv.create(python.parents[1], symlinks=True)
            pip = [self._python, "-m", "pip", "--python", installed, "install", "--quiet", environments.ROOT]
            subprocess.run(pip, check=True, stdout=sys.stderr)
        commands: dict[str, list[str | Path]] = {"forcecpu": [installed], "port": [bare]}
        if row.name == "start-runner":
            commands = {"forcecpu": [installed, "-m", "forcecpu"], "port": [installed]}
        costs = {variant: Cost() for variant in commands}
        for _ in range(150):
            for variant, command in commands.items():
                start = time.perf_counter()
                subprocess.run([*command, "-c", "pass"], check=True, cwd=self._folder)
                costs[variant].seconds.append(time.perf_counter() - start)
        return costs


def table_line(row: Row, costs: dict[str, Cost]) -> str:
    ours = costs["forcecpu"]
    if row.against == "memory":
        ratio = ours.peak / costs["naive"].peak
    else:
        ratio = ours.ratio_to(costs["port"])
    limit = "" if row.limit is None else f"{row.limit:.2f}x" + (" (missed)" if round(ratio, 2) > row.limit else "")
    times = [f"{costs[variant].median * 1000:,.1f}" if variant in costs else "" for variant in VARIANTS]
    gain = f"{costs['naive'].ratio_to(ours):.1f}x" if "naive" in costs else ""
    peaks = " / ".join(f"{cost.peak / 1e6:,.0f}" for cost in costs.values() if cost.peak)
    return "| " + " | ".join((row.title, *times, f"**{ratio:.2f}x**", limit, gain, peaks)) + " |"


def main() -> None:
    names = ", ".join(row.name for row in ROWS)
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"rows: {names}")
    parser.add_argument("rows", nargs="*", help="a row's name, or its beginning up to a hyphen (default: all)")
    parser.add_argument("--cpu-time", action="store_true", help="one thread's processor time, for a busy machine")
    parser.add_argument("--no-naive", action="store_true", help="leave the slow naive shim out where it sets no limit")
    options = parser.parse_args()
    for name in options.rows:
        if not any(f"{row.name}-".startswith(f"{name}-") for row in ROWS):
            parser.error(f"no row is called {name}; the rows are {names}")
    for variable in [name for name in os.environ if name.startswith("FORCECPU")]:
        del os.environ[variable]
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", **({"OMP_NUM_THREADS": "1"} if options.cpu_time else {}))
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(Path(folder), "cpu" if options.cpu_time else "wall")
        print(benchmark.describe(), end="\n\n")
        print(
            "| Workload | forcecpu, ms | Port, ms | Naive, ms | Ratio | Limit | Gain on naive | Peak MB, same order |"
        )
        print("|---|--:|--:|--:|--:|--:|--:|--:|")
        for row in ROWS:
            if not options.rows or any(f"{row.name}-".startswith(f"{name}-") for name in options.rows):
                if options.no_naive and row.against != "memory":
                    row.variants = PAIR
                print(table_line(row, benchmark.measure(row)), flush=True)


if __name__ == "__main__":
    main()
