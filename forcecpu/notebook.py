"""`%load_ext forcecpu`. A kernel outlives its cells, so each cell is told about like a run of its own."""

from __future__ import annotations

from typing import Any

from . import activation
from .accounting import exit_status, policy, summary
from .introspection import frames


def load_ipython_extension(shell: Any) -> None:
    activation.enable()
    frames.file_namers.append(lambda path: _cell_name(shell, path))
    shell.events.register("post_run_cell", _end_cell)


def unload_ipython_extension(shell: Any) -> None:
    shell.events.unregister("post_run_cell", _end_cell)
    frames.file_namers.clear()
    activation.disable()


def _cell_name(shell: Any, path: str) -> str:
    """The name that IPython's tracebacks give a cell, in place of its temporary file."""
    describe = getattr(shell.compile, "format_code_name", None)
    name = describe(path) if describe else None
    return " ".join(name) if name else path


def _end_cell(result: object = None) -> None:
    if (error := getattr(result, "error_in_exec", None)) is not None:
        exit_status.give_hint(error)
    policy.show_summary()
    summary.reset()
    # The cell has shown the error, and a kernel's exit status tells nobody anything.
    exit_status.take_blocked()
