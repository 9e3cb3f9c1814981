"""Checks style, formatting, types and the layers of imports, with the tools of the small environment.

usage: python scripts/lint.py
"""

from __future__ import annotations

import os
import subprocess
import sys

import environments

STEPS = ("ruff check .", "ruff format --check .", "mypy", "lint-imports")


def main() -> int:
    tools = environments.python("quick").parent
    # Or a tool that imports the package would switch it on.
    environ = {**os.environ, "FORCECPU": "0"}
    failed = []
    for step in STEPS:
        print(f"== {step}", flush=True)
        tool, *arguments = step.split()
        if subprocess.run([tools / tool, *arguments], cwd=environments.ROOT, env=environ).returncode:
            failed.append(step)
    if failed:
        print(f"failed: {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
