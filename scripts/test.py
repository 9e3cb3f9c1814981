"""Runs the tests, after building the environments that they need.

usage: python scripts/test.py [--heavy] [PYTEST ARGUMENTS...]

--heavy runs the tests of the large libraries instead. Their environments are the files heavy-*.txt.
"""

from __future__ import annotations

import compileall
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import environments


def main(arguments: list[str]) -> int:
    heavy = "--heavy" in arguments
    arguments = [argument for argument in arguments if argument != "--heavy"]
    names = [path.stem for path in environments.REQUIREMENTS.glob("*.txt") if path.stem.startswith("heavy-") == heavy]
    names = [name for name in names if name != "heavy-benchmark"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(environments.python, names))
    # The tests start a thousand processes, which PYTHONDONTWRITEBYTECODE would make compile the package each time.
    compileall.compile_dir(environments.ROOT / "forcecpu", quiet=1)
    selection = "heavy" if heavy else "not heavy"
    pytest = [environments.python("cpu"), "-m", "pytest", "-n", "auto", "--dist", "loadgroup", "-m", selection]
    return subprocess.run([*pytest, *arguments], cwd=environments.ROOT).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
