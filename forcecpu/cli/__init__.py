"""The `forcecpu` command. Only the runner is loaded up front, because only it has a start-up budget."""

from __future__ import annotations

import sys

from .. import __version__
from ..settings import SettingsError
from . import options, runner

BAD_INPUT = 2


def main() -> int:
    # Python has put our own folder, or the current one, where the program's belongs.
    if not runner.SAFE_PATH:
        del sys.path[0]
    try:
        command = options.parse(sys.argv[1:])
        if command.action not in ("script", "-m", "-c"):
            return _run_tool(command)
        if command.action == "script" and command.operands[0] == "-" and sys.stdin and sys.stdin.isatty():
            from . import execute

            return execute.run([sys.executable, *command.operands], command.settings())
        start = runner.prepare(command.action, command.operands, command.settings())
    except SettingsError as error:
        from ..accounting import console

        console.fatal(str(error))
        return BAD_INPUT
    runner.run(start)
    return 0


def _run_tool(command: options.Command) -> int:
    if command.action == "--exec":
        from . import execute

        return execute.run(command.operands, command.settings())
    if command.action == "--report":
        from . import report

        return report.run(command.operands)
    if command.action == "--doctor":
        from . import doctor

        return doctor.run(command)
    from . import output

    output.show([f"forcecpu {__version__}"] if command.action == "--version" else options.HELP.splitlines())
    return 0
