"""The pytest plugin. pytest loads it in every run, so it imports forcecpu only when --forcecpu is given."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

_OPTION = "--forcecpu"
_DEFAULT_MODE = ""


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # pytest would cache rewritten copies of our modules. They outlast pip's uninstall, and the folder that holds
    # them then lets `import forcecpu` succeed and protect nothing.
    getattr(getattr(pluginmanager, "rewrite_hook", None), "_must_rewrite", set()).discard("forcecpu")
    parser.getgroup("forcecpu").addoption(
        _OPTION,
        nargs="?",
        const=_DEFAULT_MODE,
        metavar="MODE",
        help="keep the tests on the CPU; with --forcecpu=strict, fail each test that reaches for the GPU",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Switches on before any conftest.py can import a framework."""
    options = early_config.known_args_namespace
    mode = options.forcecpu
    if mode is None:
        return
    from forcecpu import activation, settings
    from forcecpu.accounting import summary

    # In `pytest --forcecpu tests/`, the word after the option is not its value.
    if mode not in settings.MODES and (_OPTION, mode) in zip(args, args[1:]):
        args[:] = [f"{_OPTION}=" if argument == _OPTION else argument for argument in args]
        options.file_or_dir.append(mode)
        mode = _DEFAULT_MODE
    previous = activation.current.settings if activation.current else None
    try:
        activation.enable(mode or None)
    except settings.SettingsError as error:
        raise pytest.UsageError(f"forcecpu: {error}") from None
    early_config.add_cleanup(lambda: activation.apply(previous) if previous else activation.disable())
    # A line on stderr would reach tests that check what they print. The diagnosis at exit has their causes.
    summary.muted.append(early_config)
    early_config.add_cleanup(lambda: summary.muted.remove(early_config))
    if activation.current is not None:
        early_config.pluginmanager.register(_Enforcement(activation.current.settings.mode))


class _Enforcement:
    def __init__(self, mode: str) -> None:
        self._mode = mode

    def pytest_report_header(self) -> str:
        return f"forcecpu: {self._mode}"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        _fail_if_blocked((yield).get_result())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        _fail_if_blocked((yield).get_result())


def _fail_if_blocked(report: pytest.TestReport | pytest.CollectReport) -> None:
    from forcecpu.accounting import exit_status

    blocked = exit_status.take_blocked()
    if blocked is not None and not report.failed and not (report.skipped and hasattr(report, "wasxfail")):
        vars(report).pop("wasxfail", None)
        report.outcome = "failed"
        report.longrepr = f"forcecpu.GpuAttemptError was raised and caught: {blocked}"
