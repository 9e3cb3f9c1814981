"""FORCECPU, read as Python starts."""

import shutil
import sys

import pytest

from tests.harness.installing import empty_environment
from tests.harness.runner import ROOT, assert_refused

pytestmark = pytest.mark.usefixtures("probe")

STARTUP = ROOT / "forcecpu" / "_startup"
MODE = "import probe, sys; print(probe.settings()['FORCECPU'] if 'forcecpu' in sys.modules else None)"


@pytest.mark.parametrize(
    ("value", "mode"),
    [
        (None, None),
        ("", None),
        ("0", None),
        (" Off", None),
        ("1", "redirect"),
        (" TRUE ", "redirect"),
        ("Strict", "strict"),
    ],
)
def test_the_variable_alone_switches_on(run, value, mode):
    assert run.bare(MODE, env={"FORCECPU": value}).ok().stdout == f"{mode}\n"


def test_unset_it_imports_nothing(run):
    assert "forcecpu" not in run.bare("import sys; print(*sys.modules)").ok().stdout


@pytest.mark.parametrize(
    ("environ", "cause"),
    [
        ({"FORCECPU": "gpu\x1b"}, r"'gpu\x1b'"),
        ({"FORCECPU": "1", "FORCECPU_LOG": "no\nwhere/log"}, r"no\nwhere/log"),
        ({"FORCECPU": "1", "FORCECPU_QUIET": "very"}, "FORCECPU_QUIET"),
        ({"FORCECPU": "1", "FORCECPU_RULES": "missing.toml"}, "missing.toml"),
    ],
)
def test_a_bad_variable_stops_the_process(run, environ, cause):
    assert_refused(run.bare("print('ran')", env=environ), cause)


def test_a_bad_variable_stops_the_import_too(run):
    assert_refused(run.bare("import forcecpu; print('ran')", env={"FORCECPU_LOG": "nowhere/log"}), "nowhere/log")


def test_it_stops_without_a_stderr_too(run):
    outcome = run.command("sh", "-c", 'exec "$0" -c "print(1)" 2>&-', sys.executable, env={"FORCECPU": "x"})
    assert (outcome.status, outcome.stdout) == (2, "")


@pytest.mark.parametrize("damage", ["package missing", "package broken", "package exits", "gate missing"])
def test_a_damaged_installation_stops_the_process(run, damage):
    interpreter, site = empty_environment(run.folder / "venv")
    shutil.copy(STARTUP / "forcecpu.pth", site)
    if damage != "gate missing":
        shutil.copy(STARTUP / "_forcecpu_gate.py", site)
    if damage in ("package broken", "package exits"):
        (site / "forcecpu.py").write_text("x = (" if damage == "package broken" else "raise SystemExit(0)")
    assert_refused(run.command(interpreter, "-c", "print('ran')", env={"FORCECPU": 1}), "cannot start")
    assert run.command(interpreter, "-c", "print('ran')").ok().stdout == "ran\n"


@pytest.mark.skipif(sys.version_info < (3, 9), reason="Python 3.8 has neither .start files nor what reads them")
def test_the_start_file_names_the_gate(run):
    program = f"""
        import os, pkgutil
        os.environ["FORCECPU"] = "audit"
        pkgutil.resolve_name({(STARTUP / "_forcecpu_gate.start").read_text().strip()!r})()
        {MODE}
    """
    assert run.bare(program).ok().stdout == "audit\n"
