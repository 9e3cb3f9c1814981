"""Our part of the command line. Parsed by hand: argparse would triple the start-up time."""

from __future__ import annotations

import os

from ..settings import Settings, SettingsError, resolve

_SET_AND_RUN = (
    'set FORCECPU=1 (in PowerShell: $env:FORCECPU = "1"), and then: python predict.py\n  '
    if os.name == "nt"
    else "FORCECPU=1 python predict.py      "
)
HELP = f"""\
usage: forcecpu [OPTIONS] (SCRIPT | -m MODULE | -c CODE | -) [ARGS...]
       forcecpu [OPTIONS] --exec COMMAND [ARGS...]
       forcecpu --doctor | --report LOG... | --version | --help

Runs a PaddlePaddle or PyTorch program on the CPU, and says what it tried to put on the GPU.
`python -m forcecpu` is the same command. Its options end at the program's name.

options (each beats its variable):
  --mode MODE     FORCECPU          redirect  hide the GPU and run its work on the CPU (default)
                                    strict    hide the GPU and fail at a request for it
                                    audit     change nothing, and log the requests
                                    follow    redirect if the program's own flag says CPU
                                    fallback  use the GPU, and the CPU for a model that does not fit
  --only TARGET   FORCECPU_ONLY     run this class or function on the CPU, and the rest on the GPU
  --memory        FORCECPU_MEMORY   measure what the program and its parts would hold on a GPU
  --log FILE      FORCECPU_LOG      append every attempt to FILE, as JSON Lines
  --quiet         FORCECPU_QUIET    nothing on stderr but errors
  --pretend WHEN  FORCECPU_PRETEND  when to say that there is a GPU: guards (default), always, never
  --rules FILE    FORCECPU_RULES    your own constructor rules, in TOML
  --kernels FILE  FORCECPU_KERNELS  a Python file or module that registers your own stand-ins
  --strict-defaults                 strict mode, in which taking the GPU by default fails too
                  FORCECPU_STRICT_DEFAULTS

commands:
  --exec COMMAND  protect any command and its children: torchrun, paddleocr, a shell script
  --doctor        check that protection holds in this environment
  --report LOG    what led to a log's attempts and how to fix it for good, then every call site

without this command:
  {_SET_AND_RUN}import forcecpu      pytest --forcecpu      %load_ext forcecpu
"""

_WITH_VALUE = ("--mode", "--log", "--pretend", "--rules", "--only", "--kernels")
_SWITCHES = ("--quiet", "--strict-defaults", "--memory")
_ALONE = ("--help", "--version", "--doctor")
_WITH_OPERANDS = {"--exec": "a command", "--report": "a log file", "-m": "a module's name", "-c": "some code"}
_PYTHON_OPTIONS = "bBdEiIOPqsSuvWxX"


class Command:
    """`action` is the option that says what to do, or "script"; `operands` is everything after it."""

    def __init__(self, action: str, operands: list[str], values: dict[str, str]) -> None:
        self.action = action
        self.operands = operands
        self._values = values

    def settings(self) -> Settings:
        quiet, strict_defaults, memory = (name in self._values or None for name in _SWITCHES)
        mode, log, pretend, rules, only, kernels = map(self._values.get, _WITH_VALUE)
        return resolve(mode, log, quiet, pretend, rules, os.environ, strict_defaults, only, memory, kernels)


def parse(arguments: list[str]) -> Command:
    rest = list(arguments)
    values: dict[str, str] = {}
    alone = None
    while rest and rest[0].startswith("-") and rest[0] != "-":
        argument = rest.pop(0)
        if argument == "--":
            break
        name, attached = _split(argument)
        if name in _WITH_OPERANDS and alone is None:
            return Command(name, _operands(name, rest if attached is None else [attached, *rest]), values)
        if name in _WITH_VALUE:
            value = _value(name, rest) if attached is None else attached
            values[name] = f"{values[name]},{value}" if name == "--only" and name in values else value
        elif name in _WITH_OPERANDS:
            raise SettingsError(f"{alone} cannot be combined with {name}")
        elif name not in (*_ALONE, *_SWITCHES):
            raise SettingsError(_unknown(argument))
        elif attached is not None:
            raise SettingsError(f"{name} takes no value")
        elif name in _SWITCHES:
            values[name] = ""
        else:
            alone = name
    if alone == "--doctor" and rest:
        raise SettingsError(f"--doctor runs no program, but got {rest[0]!r}")
    if alone is None and not rest:
        raise SettingsError("no program to run: give a script, -m MODULE, -c CODE or - (see --help)")
    return Command(alone or "script", rest, values)


def _split(argument: str) -> tuple[str, str | None]:
    if argument[:2] in ("-m", "-c"):
        return argument[:2], argument[2:] or None
    name, equals, value = argument.partition("=")
    return {"-h": "--help", "-V": "--version"}.get(name, name), value if equals else None


def _operands(name: str, rest: list[str]) -> list[str]:
    if name.startswith("--") and rest[:1] == ["--"]:
        rest = rest[1:]
    if not rest:
        raise SettingsError(f"{name} needs {_WITH_OPERANDS[name]}")
    return rest


def _value(name: str, rest: list[str]) -> str:
    if not rest or rest[0].startswith("-"):
        raise SettingsError(f"{name} needs a value")
    return rest.pop(0)


def _unknown(argument: str) -> str:
    if argument[1] in _PYTHON_OPTIONS:
        return f"unknown option {argument}: Python's own options go first, as in `python {argument} -m forcecpu`"
    return f"unknown option {argument}: the program's own arguments go after its name (see --help)"
