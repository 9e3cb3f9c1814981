"""`--exec`: any command, in an environment that protects it and every Python beneath it."""

from __future__ import annotations

import errno
import os
import signal

from .. import rules
from ..accounting import console, exit_status
from ..accounting.logfile import LogFile
from ..activation import SAID_CPU, rules_for
from ..process import environment
from ..process.script_flags import asks_for_cpu
from ..settings import OFF, VARIABLES, Settings

# The statuses that a shell gives.
_NOT_FOUND, _CANNOT_RUN = 127, 126


def run(command: list[str], settings: Settings) -> int:
    environ = child_environment(command, settings)
    try:
        return _become(command, environ) if os.name == "posix" else run_and_wait(command, environ)
    except (OSError, ValueError) as error:
        missing = isinstance(error, FileNotFoundError)
        reason = "command not found" if missing else getattr(error, "strerror", error)
        console.fatal(f"cannot run {command[0]!r}: {reason}")
        return _NOT_FOUND if missing else _CANNOT_RUN


def child_environment(command: list[str], settings: Settings) -> dict[str, str]:
    """Raises SettingsError now, for what would otherwise stop some Python halfway through the command."""
    environ = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    if settings.mode == OFF:
        return {**environ, "FORCECPU": OFF}
    rules.read(settings.rules)
    rules_for(settings.only)
    if settings.log is not None:
        LogFile(settings.log).close()
    if asks_for_cpu(command[1:]):
        environ[SAID_CPU] = "1"
        settings = settings.with_mode("redirect") if settings.mode == "follow" else settings
    return environment.for_child(environ, settings)


def run_and_wait(command: list[str], environ: dict[str, str]) -> int:
    """For Windows, which cannot replace a process. Its console sends Ctrl-C to the command as well as to us."""
    import subprocess

    for name in ("SIGINT", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)
    with subprocess.Popen([_located(command[0]), *command[1:]], env=environ) as child:
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        return exit_status.as_c_int(child.wait())


def _located(program: str) -> str:
    """Finds what cmd would. Windows itself adds no suffix but .exe, and takes no "/" in a batch file's name."""
    import shutil

    suffixes = os.environ.get("PATHEXT", "").split(os.pathsep) if os.path.dirname(program) else []
    found = next(filter(None, (shutil.which(program + suffix) for suffix in [*suffixes, ""])), None)
    return os.path.abspath(found) if found else program


def _become(command: list[str], environ: dict[str, str]) -> int:
    """The command takes over this process, so signals and the exit status need no passing on."""
    # Python ignores these two, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environ)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script without a #! line, which only a shell will run.
    os.execve("/bin/sh", ["sh", "-c", '"$0" "$@"', *command], environ)
