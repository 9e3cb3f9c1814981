"""Runs the cases on other versions of torch, Paddle and Python, and prints the table in docs/torch.md.

usage: python scripts/versions.py [--only WORD] PYTHON...

Each PYTHON is the interpreter of an environment that has a framework, pytest and this checkout installed.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CASES = Path(__file__).resolve().parent.parent / "tests" / "cases"
DISTRIBUTIONS = {"torch": "torch", "paddlepaddle": "paddle", "paddlepaddle-gpu": "paddle"}
DESCRIBE = """
import importlib.metadata, platform
for found in importlib.metadata.distributions():
    print(found.metadata["Name"].lower(), found.version, platform.python_version())
"""
LIMIT_S = 600


def failure(python: str, case: Path) -> str | None:
    environ = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **os.environ}
    with tempfile.TemporaryDirectory() as folder:
        # Copied, so that a case that runs pytest does not meet this project's configuration.
        command = [python, "-m", "forcecpu", "--quiet", shutil.copy(case, folder)]
        try:
            done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True, timeout=LIMIT_S)
        except subprocess.TimeoutExpired:
            return f"no answer in {LIMIT_S} s"
    telling = [line for line in done.stderr.splitlines() if "Error" in line or "could not patch" in line]
    if done.returncode == 0 and "could not patch" not in done.stderr:
        return None
    return telling[-1][:160] if telling else f"exit {done.returncode}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("pythons", nargs="+", metavar="PYTHON", type=os.path.abspath)
    arguments = parser.parse_args()
    print("| Framework | Python | Passed | Not passed |\n|---|---|---|---|")
    for python in arguments.pythons:
        installed = subprocess.check_output([python, "-c", DESCRIBE], text=True)
        for distribution, version, python_version in map(str.split, installed.splitlines()):
            if distribution not in DISTRIBUTIONS:
                continue
            cases = [
                case for case in sorted(CASES.glob(f"{DISTRIBUTIONS[distribution]}_*")) if arguments.only in case.stem
            ]
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                reasons = list(pool.map(failure, [python] * len(cases), cases))
            failed = {case.stem: reason for case, reason in zip(cases, reasons) if reason}
            for stem, reason in failed.items():
                print(f"{stem}: {reason}", file=sys.stderr)
            passed = f"{len(cases) - len(failed)} of {len(cases)}"
            print(f"| {distribution} {version} | {python_version} | {passed} | {', '.join(failed)} |", flush=True)


if __name__ == "__main__":
    main()
