"""Runs programs in the test environments, with or without forcecpu and the fake GPU."""

import functools
import itertools
import json
import os
import re
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

from scripts import environments

ROOT = environments.ROOT
FAKE_GPU = ROOT / "tests" / "fake_gpu"
PROGRAMS = ROOT / "tests" / "programs"

python = functools.cache(environments.python)


def clean_environment(**extra):
    """This process's environment without anything of forcecpu's. A value of None removes a variable."""
    ours = re.compile(r"FORCECPU|PYTEST_|PYTHONPATH|.*_VISIBLE_DEVICES")
    environ = {name: value for name, value in os.environ.items() if not ours.match(name)}
    environ.update({"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **extra})
    return {name: str(value) for name, value in environ.items() if value is not None}


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    records: list
    gpu_events: list

    def ok(self):
        assert self.status == 0, f"exit {self.status}\n{self.stdout[-3000:]}\n{self.stderr[-6000:]}"
        return self

    def of_kind(self, kind):
        return [record for record in self.records if record["kind"] == kind]

    @property
    def gpu_uses(self):
        """Contexts and allocations on the fake GPU."""
        return [event for event in self.gpu_events if re.search(r" (context|alloc|pinned|oom) ", event)]

    @property
    def gpu_contacts(self):
        """`gpu_uses`, and every time that the driver saw the GPU."""
        return self.gpu_uses + [event for event in self.gpu_events if "devices=1" in event]


class Runner:
    def __init__(self, folder, fake_gpu_lib):
        self.folder = folder
        self._fake_gpu_lib = fake_gpu_lib
        self._numbers = itertools.count(1)

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return path

    def __call__(self, program, *arguments, options=(), **how):
        """Runs `program`, a Path or source text, through the runner with a log."""
        log = self.folder / f"log{next(self._numbers)}.jsonl"
        return self.python("-m", "forcecpu", "--log", log, *options, self._path(program), *arguments, log=log, **how)

    def bare(self, program, *arguments, **how):
        return self.python(self._path(program), *arguments, **how)

    def python(self, *arguments, venv="cpu", **how):
        return self.command(python(venv), *arguments, **how)

    def command(self, *command, gpu=False, env=None, log=None, stdin=None, cwd=None, timeout=600):
        """`GPU`: put the fake GPU in. `log`: the file to read records from afterwards."""
        environ = clean_environment(**(env or {}))
        gpu_log = self.folder / f"gpu{next(self._numbers)}.log"
        if gpu:
            environ["FAKE_GPU_LIB"] = str(self._fake_gpu_lib)
            command = ("sh", FAKE_GPU / "with-fake-gpu", gpu_log, *command)
        done = subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.folder,
            env=environ,
            input=stdin or "",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
        records = [json.loads(line) for line in _lines(log)]
        return Outcome(done.returncode, done.stdout, done.stderr, records, _lines(gpu_log))

    def _path(self, program):
        return program if isinstance(program, Path) else self.write("program.py", program)


def _lines(path):
    return Path(path).read_text().splitlines() if path and Path(path).exists() else []
