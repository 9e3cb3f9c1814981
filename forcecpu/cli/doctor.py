"""`--doctor`: tries the protection out in child processes, and says what to do about anything wrong."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import __version__, activation, frameworks, libraries, rules
from ..accounting import text
from ..accounting.logfile import LogFile
from ..process import environment
from ..settings import OFF, VARIABLES, SettingsError, mode_in, resolve
from . import output, probes
from .options import Command

OK, NOTE, FAIL = "ok", "note", "FAIL"
_PROBE_TIMEOUT_S = 300
_MOST_PROBLEMS = 3
_WIDTH = 118
# Asks first whether forcecpu came up by itself, because importing it would switch it on.
_PROBE = """import sys
if 'forcecpu' not in sys.modules: sys.exit('forcecpu was not loaded')
from forcecpu.cli import probes
probes.answer(sys.argv[1])"""


class Finding(NamedTuple):
    status: str
    subject: str
    detail: str
    advice: str = ""


class ProbeError(Exception):
    """A child process gave no answer."""


def run(command: Command) -> int:
    output.show([f"forcecpu {__version__}, Python {platform.python_version()} at {sys.executable}"])
    failures = 0
    for finding in _examine(command):
        failures += finding.status == FAIL
        output.show(_lines(finding))
    output.show([f"Protection would not hold: {text.counted(failures, 'fault')}." if failures else "Protection holds."])
    return 1 if failures else 0


def _examine(command: Command) -> Iterator[Finding]:
    yield _settings(command)
    yield from _toggle()
    yield from _children()
    for name in frameworks.NAMES:
        yield from _framework(name)
    yield from _rules()


def _lines(finding: Finding) -> Iterator[str]:
    margin = f"{finding.status:<5} {finding.subject:<10} "
    for paragraph in (finding.detail, finding.advice and f"fix: {finding.advice}"):
        for line in textwrap.wrap(paragraph, _WIDTH - len(margin), break_long_words=False, break_on_hyphens=False):
            yield margin + line
            margin = " " * len(margin)


def _settings(command: Command) -> Finding:
    try:
        settings = command.settings()
        user_rules = rules.read(settings.rules)
        activation.rules_for(settings.only)
        _try_log(settings.log)
        switched_off = mode_in(os.environ) == OFF
    except SettingsError as error:
        return Finding(FAIL, "settings", str(error), "correct the option, or its FORCECPU variable")
    detail = f"mode {settings.mode}, pretend {settings.pretend}, log {settings.log or 'none'}"
    if settings.strict_defaults:
        detail += ", strict defaults" + ("" if settings.mode == "strict" else " (no effect in this mode)")
    if settings.only:
        detail += f", only {', '.join(settings.only)}"
    if settings.rules:
        detail += f", {text.counted(len(user_rules), 'rule')} from {settings.rules}"
    if switched_off:
        return Finding(NOTE, "settings", f"{detail}; FORCECPU is set to off, so `import forcecpu` does nothing")
    if not settings.enforcing:
        return Finding(NOTE, "settings", f"{detail}; this mode may leave the GPU to the program")
    return Finding(OK, "settings", detail)


def _try_log(path: str | None) -> None:
    if path is not None:
        existed = os.path.lexists(path)
        LogFile(path).close()
        if not existed and os.path.exists(path):
            os.remove(path)


def _toggle() -> Iterator[Finding]:
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    search_path = os.pathsep.join(folder for folder in folders if folder != environment.BOOTSTRAP_FOLDER)
    try:
        _probe("toggle", {**_without_settings(), "FORCECPU": "1", "PYTHONPATH": search_path})
    except ProbeError as error:
        yield Finding(
            FAIL,
            "toggle",
            f"FORCECPU=1 does not protect a child process: {error}",
            f"forcecpu.pth has to be in site-packages. Run {_pip_install('--force-reinstall')} on forcecpu's wheel or"
            " folder, without --target. Until then, use `python -m forcecpu`.",
        )
        return
    yield Finding(OK, "toggle", "FORCECPU=1 fires in a child process")
    on_path = shutil.which("python")
    if on_path and not os.path.samefile(os.path.dirname(on_path) or ".", os.path.dirname(sys.executable)):
        yield Finding(NOTE, "toggle", f"`python` is {on_path}, where the toggle needs an installation of its own")


def _children() -> Iterator[Finding]:
    try:
        found = _probe("process", _protected())
    except ProbeError as error:
        advice = f"run {_pip_install('--upgrade wrapt loguru')}"
        yield Finding(FAIL, "children", f"a child is not protected: {error}", advice)
        return
    versions = " and ".join(f"{name} {version}" for name, version in found["versions"].items())
    yield Finding(OK, "children", f"a child inherits the enforcement, with {versions}")
    if found["gpus"]:
        suspects = "sitecustomize and .pth files" if os.name == "nt" else "sitecustomize, .pth files and LD_PRELOAD"
        advice = f"something here overrides CUDA_VISIBLE_DEVICES: look at {suspects}"
        yield Finding(FAIL, "GPU", f"NVIDIA's driver still shows {text.counted(found['gpus'], 'GPU')}", advice)
    elif found["gpus"] is None:
        yield Finding(OK, "GPU", "no NVIDIA driver here; the variables that hide a GPU are set all the same")
    else:
        yield Finding(OK, "GPU", "NVIDIA's driver shows no card, even to a script that sets CUDA_VISIBLE_DEVICES=0")


def _framework(name: str) -> Iterator[Finding]:
    if importlib.util.find_spec(name) is None:
        yield Finding(NOTE, name, "not installed")
        return
    try:
        found = _probe(name, _protected())
    except ProbeError as error:
        advice = f'if `python -c "import {name}"` fails too, reinstall {name}; if not, use a version that we test'
        yield Finding(FAIL, name, f"cannot be imported and used: {error}", advice)
        return
    detail = f"{found['version']}, {found['build']}: {text.counted(found['patches'], 'patch', 'patches')}"
    if found["redirected"] and not found["problems"]:
        yield Finding(OK, name, f"{detail}; .cuda() stays on the CPU and is logged")
        yield Finding("", "", f"patched: {', '.join(found['subjects'])}")
        if found["skipped"]:
            yield Finding("", "", f"private names that this version lacks: {', '.join(found['skipped'])}")
        for lack in found["lacks"]:
            yield Finding(NOTE, name, f"on this version, {lack}")
        return
    problems = found["problems"][:_MOST_PROBLEMS] or [".cuda() was not redirected and logged"]
    if len(found["problems"]) > _MOST_PROBLEMS:
        problems.append(f"and {len(found['problems']) - _MOST_PROBLEMS} more")
    advice = f"upgrade forcecpu, or use a version of {name} that its documentation lists. The GPU stays hidden."
    yield Finding(FAIL, name, "; ".join([detail, *problems]), advice)


def _rules() -> Iterator[Finding]:
    tested, untested = [], []
    catalogue = libraries.catalogue().values()
    for library in catalogue:
        for distribution, versions in library.TESTED.items():
            try:
                version = importlib.metadata.version(distribution)
            except importlib.metadata.PackageNotFoundError:
                continue
            entry = f"{distribution} {version} ({text.counted(len(library.RULES), 'rule')}"
            if version in versions:
                tested.append(f"{entry})")
            else:
                untested.append(f"{entry}, tested on {', '.join(versions)})")
    if tested:
        yield Finding(OK, "rules", ", ".join(tested))
    if untested:
        yield Finding(NOTE, "rules", f"{', '.join(untested)}: a rule whose target is gone is passed over")
    if not tested and not untested:
        yield Finding(OK, "rules", f"none of the {len(catalogue)} libraries that have rules is installed")


def _pip_install(arguments: str) -> str:
    """The command for this Python, as the user's shell has to be given it."""
    python = subprocess.list2cmdline([sys.executable]) if os.name == "nt" else shlex.quote(sys.executable)
    return f"`{python} -m pip install {arguments}`" + " (in PowerShell, with & in front)" * python.startswith('"')


def _without_settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in VARIABLES}


def _protected() -> dict[str, str]:
    return environment.for_child(_without_settings(), resolve(quiet=True, environ={}))


def _probe(subject: str, environ: dict[str, str]) -> dict[str, Any]:
    try:
        with tempfile.TemporaryDirectory() as empty:
            done = subprocess.run(
                [sys.executable, "-c", _PROBE, subject],
                cwd=empty,
                env=environ,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_PROBE_TIMEOUT_S,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ProbeError(getattr(error, "strerror", f"no answer in {_PROBE_TIMEOUT_S} s")) from None
    for line in done.stdout.splitlines():
        if line.startswith(probes.MARK):
            return json.loads(line[len(probes.MARK) :])
    raise ProbeError((done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1][:300])
