"""Runs the cases in forks of one process, since importing an old framework takes ten times as long as a case."""

import contextlib
import json
import subprocess
from pathlib import Path

from tests.cases.test_fresh import FRESH
from tests.harness import gpu
from tests.harness.runner import Outcome, clean_environment, python

SERVER = Path(__file__).with_name("programs") / "fork_server.py"
NEED_A_FRESH_PROCESS = {*FRESH.split(), "paddle_cpu_program_unharmed"}


@contextlib.contextmanager
def serving(framework, how, home):
    """Gives a function that is like `run(case, **how)`. The outcome includes what happened during the import."""
    command = [python(how["venv"]), "-m", "forcecpu", "--log", home / "log.jsonl", SERVER, framework]
    command = list(map(str, gpu.beside(home / "gpu.log", *command)))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def run_case(run, case):
        if case.stem in NEED_A_FRESH_PROCESS:
            return run(case, **how)
        print(json.dumps([str(case), str(run.folder)]), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        output, events = (_read(home / name) + _read(run.folder / name) for name in ("output", "gpu.log"))
        return Outcome(status, "", output, [], events.splitlines())

    with open(home / "output", "w") as errors:
        with subprocess.Popen(command, cwd=home, env=clean_environment(**how["env"]), stderr=errors, **pipes) as server:
            assert server.stdout.readline(), _read(home / "output")
            yield run_case


def _read(path):
    return path.read_text(errors="replace") if path.exists() else ""
