"""Finds a missing nvidia-smi in a command that the program starts, and puts ours there if the program needs it."""

from __future__ import annotations

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import isolation
from ..introspection import frames
from . import absence, figures, rehearsal, smi_command
from .rehearsal import Record

_NOT_FOUND = 127
_NAME = r"""(?:"[^"]*nvidia-smi(?:\.exe)?"|[^\s|;&()`'"]*nvidia-smi(?:\.exe)?(?![^\s|;&)`<>]))"""
# Where a shell expects a command, which may be after assignments or a program that runs another.
_IN_SHELL = re.compile(
    rf"((?:^|[|;&(`{{\n]|\b(?:do|then)\s)\s*(?:(?:\w+=\S*|env|exec|nohup|timeout\s+\S+)\s+)*)({_NAME})"
)
_SHELL_HANDLES = re.compile(r"nvidia-smi.*\|\||\b(which|type|hash|where|command -v)\s+nvidia-smi|\bif\s.*nvidia-smi")
_SHELLS = ("sh", "bash", "dash", "zsh")
_TO_FILE = re.compile(r"(?<![2&>])>>?\s*(?!/dev/null|nul\b|&)[^\s>]|\btee\s|\s(-f|--filename)\b", re.IGNORECASE)
# The positions of Popen's arguments, counting `self`.
_SHELL, _ENV = 9, 11


def for_system(command: Any) -> Any:
    """What `os.system` is to run in place of `command`."""
    return _in_shell(os.fsdecode(command), None, {}) or command


def for_popen(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What `Popen(*args, **kwargs)` is to run in place of its command, or None."""
    command = args[1] if len(args) > 1 else kwargs["args"]
    env = args[_ENV] if len(args) > _ENV else kwargs.get("env")
    path = os.pathsep.join(os.get_exec_path(env))
    is_one = isinstance(command, (str, bytes, os.PathLike))
    words = [os.fsdecode(word) for word in ([command] if is_one else command)]
    if args[_SHELL] if len(args) > _SHELL else kwargs.get("shell"):
        text = _in_shell(words[0], path, kwargs)
        return text and (text if is_one else [text, *words[1:]])
    if os.path.basename(words[0]) in _SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
        text = _in_shell(words[2], path, kwargs)
        return text and [*words[:2], text, *words[3:]]
    if is_one and os.name == "nt":
        words = [word.strip('"') for word in shlex.split(words[0], posix=False)]
    if _is_missing(words[0], path) and _is_served(lambda: absence.is_fatal(FileNotFoundError)):
        return [*_ours(), *words[1:]]
    return None


def for_which(name: str) -> str | None:
    """What `shutil.which` answers when it has not found nvidia-smi."""
    site = frames.caller()
    return name if absence.is_served("nvidia-smi", site, lambda: rehearsal.dies(site, "which", None)) else None


def _in_shell(text: str, path: str | None, options: dict[str, Any]) -> str | None:
    commands = (found for found in _IN_SHELL.finditer(text) if not _is_quoted(text[: found.start(2)]))
    missing = [found for found in commands if _is_missing(found[2].strip('"'), path)]
    if not missing or not _is_served(lambda: not _SHELL_HANDLES.search(text) and _would_die(text, options)):
        return None
    ours = subprocess.list2cmdline(_ours()) if os.name == "nt" else shlex.join(_ours())
    # cmd drops the quotes of a line that begins with one.
    ours = f"call {ours}" if ours.startswith('"') else ours
    for found in reversed(missing):
        text = text[: found.start(2)] + ours + text[found.end(2) :]
    return text


def _is_quoted(before: str) -> bool:
    """Whether what follows is an argument, such as the command that ssh runs elsewhere."""
    unclosed = re.search(r"""['"].*""", re.sub(r"""'[^']*'|"[^"]*\"""", "", before), re.DOTALL)
    return unclosed is not None and not re.match(r'".*\$\([^)]*$', unclosed[0])


def _is_missing(command: str, path: str | None) -> bool:
    if re.split(r"[/\\]", command)[-1].lower() not in ("nvidia-smi", "nvidia-smi.exe"):
        return False
    return is_absent(command, path)


def is_absent(command: str = "nvidia-smi", path: str | None = None) -> bool:
    which = getattr(shutil.which, "__wrapped__", shutil.which)
    # A frozen program has no Python to run ours with.
    return not isolation.BUNDLE and which(command, path=path) is None


def _is_served(would_die: Callable[[], bool]) -> bool:
    return absence.is_served("nvidia-smi", _call()[1], would_die)


def _ours() -> list[str]:
    return [sys.executable, "-I", "-S", smi_command.__file__, figures.now().encoded()]


def _call() -> tuple[str, FrameType]:
    """The standard function that the program called, and the frame that called it."""
    entry, frame = "system", sys._getframe(1)
    while frames.owner(frame) in (frames.OURS, frames.STANDARD) and frame.f_back is not None:
        if frames.owner(frame) == frames.STANDARD or frame.f_code.co_name == "__init__":
            entry = frame.f_code.co_name
        frame = frame.f_back
    return "Popen" if entry == "__init__" else entry, frame


def _would_die(text: str, options: dict[str, Any]) -> bool:
    """A shell starts without nvidia-smi too, so the program meets only a status and an empty output."""
    entry, site = _call()
    last = re.split(r"[|;]", text.strip().rstrip(";"))[-1]
    status = _NOT_FOUND if "nvidia-smi" in last else 1 if re.match(r"\s*(e?grep|findstr)\b", last) else 0
    if status and (entry in ("check_call", "check_output") or (entry == "run" and _is_checked())):
        return absence.is_fatal(subprocess.CalledProcessError)
    complaint = "sh: 1: nvidia-smi: not found\n"
    output = "0\n" if re.match(r"\s*(wc\b|grep\s+-\w*c)", last) else ""
    if entry.startswith("get") or options.get("stderr") == subprocess.STDOUT or "2>&1" in last:
        output = complaint + output
    is_text = entry == "popen" or any(map(options.get, ("text", "universal_newlines", "encoding", "errors")))
    out, err = (output, complaint) if is_text else (output.encode(), complaint.encode())
    result = _result(entry, status, out, err)
    return rehearsal.dies(site, entry, result, empties_files=bool(_TO_FILE.search(text)))


def _is_checked() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not getattr(subprocess.run, "__code__", None):
        frame = frame.f_back
    return frame is not None and bool(frame.f_locals.get("check"))


def _result(entry: str, status: int, out: Any, err: Any) -> object:
    def check_returncode() -> None:
        if status:
            raise subprocess.CalledProcessError(status, "nvidia-smi")

    stream: Any = io.StringIO if isinstance(out, str) else io.BytesIO
    results: dict[str, Callable[[], object]] = {
        "system": lambda: status if os.name == "nt" else status << 8,
        "call": lambda: status,
        "check_call": lambda: status,
        "check_output": lambda: out,
        "getoutput": lambda: out.rstrip("\n"),
        "getstatusoutput": lambda: (status, out.rstrip("\n")),
        "popen": lambda: stream(out),
        "run": lambda: Record(returncode=status, stdout=out, stderr=err, check_returncode=check_returncode),
    }
    if entry in results:
        return results[entry]()
    return Record(
        returncode=status,
        stdout=stream(out),
        stderr=stream(err),
        communicate=lambda *args, **kwargs: (out, err),
        **dict.fromkeys(("wait", "poll"), lambda *args, **kwargs: status),
    )
