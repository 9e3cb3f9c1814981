"""Runs a program in a fresh process, with or without forcecpu and the fake GPU."""

import functools
import itertools
import json
import os
import re
import subprocess
import sys
import sysconfig
import textwrap
from dataclasses import dataclass
from pathlib import Path

from scripts import environments
from tests.harness import gpu as fake_gpu
from tests.harness import systems

ROOT = environments.ROOT
COMMAND = Path(sysconfig.get_path("scripts"), "forcecpu.exe" if systems.WINDOWS else "forcecpu")

# Windows would write to a pipe in its code page.
_FOR_THIS_SYSTEM = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "win32": {"PYTHONIOENCODING": "utf-8"}}.get(sys.platform, {})

python = functools.lru_cache(maxsize=None)(environments.python)


def clean_environment(**extra):
    """This process's environment without what steers forcecpu or a test runner. A value of None removes a variable."""
    # With PYTHONDONTWRITEBYTECODE, every process would compile the libraries that pip was told not to.
    # With CI, libraries take the machine for their own build server: torch's helpers then need a report writer.
    dropped = re.compile(r"FORCECPU|PYTEST_|PYTHONPATH|PYTHONDONTWRITEBYTECODE|.*_VISIBLE_DEVICES|CI$|GITHUB_")
    environ = {name: value for name, value in os.environ.items() if not dropped.match(name)}
    environ.update({"OMP_NUM_THREADS": "1", **_FOR_THIS_SYSTEM, **extra})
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
        return fake_gpu.uses(self.gpu_events)

    @property
    def gpu_contacts(self):
        return fake_gpu.contacts(self.gpu_events)


class Runner:
    """Runs programs in `folder`, by default with the interpreter of the environment `venv`, or else with this one."""

    def __init__(self, folder, venv=None):
        self.folder = folder
        self._venv = venv
        self._numbers = itertools.count(1)

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return path

    def interpreter(self, venv=None):
        venv = venv or self._venv
        # scripts/wine.py installs the frameworks beside pytest.
        return python(venv) if venv and not systems.WINE else Path(sys.executable)

    def __call__(self, program, *arguments, options=(), **how):
        """Runs `program`, a Path or source text, through `python -m forcecpu` with a log."""
        log = self.folder / f"log{next(self._numbers)}.jsonl"
        return self.python("-m", "forcecpu", "--log", log, *options, self._path(program), *arguments, log=log, **how)

    def bare(self, program, *arguments, **how):
        """Runs `program` with plain Python."""
        return self.python(self._path(program), *arguments, **how)

    def computing(self, program, *arguments, **how):
        """Runs a torch `program` without forcecpu on the fake GPU that computes, to see what a GPU would answer."""
        return self.python(fake_gpu.KERNELS, self._path(program), *arguments, venv="torch-gpu", gpu=True, **how)

    def python(self, *arguments, venv=None, **how):
        return self.command(self.interpreter(venv), *arguments, **how)

    def command(self, *command, gpu=False, env=None, log=None, stdin=None, cwd=None, timeout=600, encoding="utf-8"):
        """`gpu`: put the fake GPU in. `log`: the file to read records from afterwards."""
        if gpu and not systems.HAS_FAKE_GPU:
            _skip("the fake GPU needs Linux")
        if systems.WINDOWS and {"sh", "env"}.intersection(command):
            _skip("needs POSIX for its shell")
        gpu_log = self.folder / f"gpu{next(self._numbers)}.log"
        done = subprocess.run(
            list(map(str, fake_gpu.beside(gpu_log, *command) if gpu else command)),
            cwd=cwd or self.folder,
            env=clean_environment(**(env or {})),
            input=stdin or "",
            capture_output=True,
            encoding=encoding,
            errors="replace",
            timeout=timeout,
        )
        records = [json.loads(line) for line in _lines(log)]
        return Outcome(done.returncode, done.stdout, done.stderr, records, _lines(gpu_log))

    def _path(self, program):
        return program if isinstance(program, Path) else self.write("program.py", program)


class QuickRunner(Runner):
    """For the tests that plain `pytest` runs, which must never set off the build of a large environment."""

    def interpreter(self, venv=None):
        assert venv is None, f"a test that uses {venv!r} needs one of the markers in pyproject.toml"
        return super().interpreter()


def assert_refused(outcome, *words):
    """Bad input: one line that names the cause, a failing status, and no program run."""
    assert (outcome.stdout, outcome.stderr.count("\n")) == ("", 1), outcome.stderr
    assert outcome.status != 0
    assert outcome.stderr.startswith("forcecpu: ")
    for word in words:
        assert word.replace("/", os.sep) in outcome.stderr or word in outcome.stderr


def _skip(reason):
    # Only here, since scripts/test.py uses this module without pytest.
    import pytest

    pytest.skip(reason)


def _lines(path):
    return Path(path).read_text(encoding="utf-8").splitlines() if path and Path(path).exists() else []
