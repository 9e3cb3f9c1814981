"""Runs the cases on other versions of torch, Paddle and Python, and prints their figures for docs/versions.md.

usage: python scripts/versions.py [--only WORD] ENVIRONMENT...

An ENVIRONMENT is the name of a file in tests/harness/requirements, such as paddle-2.4, or the interpreter of one that
has a framework, pytest and this checkout installed. On Linux a case fails if it touches the fake GPU.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from scripts import environments  # noqa: E402
from tests.harness import systems  # noqa: E402
from tests.harness.runner import Runner  # noqa: E402

DISTRIBUTIONS = {"torch": "torch", "paddlepaddle": "paddle", "paddlepaddle-gpu": "paddle"}
# The releases before these have cases of their own.
RECENT = {"torch": (1, 13), "paddle": (2, 6)}
DESCRIBE = """
import importlib.metadata, platform
for found in importlib.metadata.distributions():
    print(found.metadata["Name"].lower(), found.version, platform.python_version())
"""
LIMIT_S = 300


def failure(python: str | Path, is_old: bool, case: Path) -> str | None:
    # Old builds have CUDA's runtime inside them, so only the driver can be faked.
    how = {"gpu": systems.HAS_FAKE_GPU, "env": {"FAKE_GPU_DRIVER_ONLY": 1 if is_old else None}, "timeout": LIMIT_S}
    with tempfile.TemporaryDirectory() as folder:
        # Copied, so that a case that runs pytest does not meet this project's configuration.
        command = [python, "-m", "forcecpu", "--quiet", shutil.copy(case, folder)]
        try:
            outcome = Runner(Path(folder)).command(*command, **how)
        except subprocess.TimeoutExpired:
            return f"no answer in {LIMIT_S} s"
    if outcome.gpu_contacts:
        return f"touched the GPU: {outcome.gpu_contacts[0]}"
    if outcome.status == 0 and "could not patch" not in outcome.stderr:
        return None
    telling = [line for line in outcome.stderr.splitlines() if "Error" in line or "could not patch" in line]
    return telling[-1][:160] if telling else f"exit {outcome.status}"


def print_row(python: str | Path, distribution: str, version: str, python_version: str, only: str) -> None:
    framework = DISTRIBUTIONS[distribution]
    is_old = tuple(map(int, version.split(".")[:2])) < RECENT[framework]
    folders = [ROOT / "tests" / "cases", *[ROOT / "tests" / "old_stacks" / "cases"] * is_old]
    cases = [case for folder in folders for case in sorted(folder.glob(f"{framework}_*")) if only in case.stem]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        reasons = list(pool.map(partial(failure, python, is_old), cases))
    failed = {case.stem: reason for case, reason in zip(cases, reasons) if reason}
    for stem, reason in failed.items():
        print(f"{stem}: {reason}", file=sys.stderr)
    passed = f"{len(cases) - len(failed)} of {len(cases)}"
    print(f"| {distribution} {version} | {python_version} | {passed} | {', '.join(failed)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("environments", nargs="+", metavar="ENVIRONMENT")
    arguments = parser.parse_args()
    print("| Framework | Python | Passed | Not passed |\n|---|---|---|---|")
    for name in arguments.environments:
        python = os.path.abspath(name) if os.path.isfile(name) else environments.python(name)
        installed = subprocess.check_output([python, "-c", DESCRIBE], text=True)
        for distribution, version, python_version in map(str.split, installed.splitlines()):
            if distribution in DISTRIBUTIONS:
                print_row(python, distribution, version, python_version, arguments.only)


if __name__ == "__main__":
    main()
