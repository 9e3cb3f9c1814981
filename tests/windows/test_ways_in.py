"""Each way to switch forcecpu on."""

import os

import pytest

from tests.harness.installing import lend_our_dependencies, pip
from tests.harness.runner import COMMAND, ROOT
from tests.windows.helpers import MODULE, PROTECTED, PYTHON, RULES, UNPROTECTED


@pytest.mark.parametrize("start", [MODULE, [COMMAND]], ids=["module", "exe"])
def test_the_runner(run, start):
    assert run.command(*start, *RULES, "--log", "a.jsonl", "asks.py").ok().stdout == "False\n"
    assert len(run.records("a.jsonl")) == 1


@pytest.mark.parametrize("start", ["forcecpu", "python -m forcecpu", "python -umforcecpu"])
def test_options_beat_variables(run, start):
    assert run.cmd(f"{start} --mode audit seen.py", env={"FORCECPU": "strict"}).ok().stdout == "None True\n"
    assert run.cmd(f"{start} --mode redirect seen.py", env={"FORCECPU": "typo"}).ok().stdout == PROTECTED


def test_the_import(run):
    assert run.python("-c", "import forcecpu, seen; print(seen.state())").ok().stdout == PROTECTED


def test_the_variables(run):
    assert run.cmd("python seen.py").ok().stdout == UNPROTECTED
    assert run.cmd("set FORCECPU=1 && python seen.py").ok().stdout == PROTECTED
    assert run.cmd("set forcecpu=1 && python -m seen forcecpu").ok().stdout == PROTECTED
    run.cmd("set FORCECPU=1 && set FORCECPU_RULES=rules.toml && set FORCECPU_LOG=a.jsonl && python asks.py").ok()
    assert len(run.records("a.jsonl")) == 1


def test_the_quotes_that_cmd_leaves_in_a_value(run):
    values = {"": '"1"', "_LOG": r'"%CD%\a b.jsonl"', "_RULES": r'"%CD%"\rules.toml', "_QUIET": '"1"'}
    values.update(_PRETEND='"never"', _STRICT_DEFAULTS='""')
    outcome = run.cmd("".join(f"set FORCECPU{name}={value} && " for name, value in values.items()) + "python asks.py")
    assert (outcome.ok().stdout, outcome.stderr, len(run.records("a b.jsonl"))) == ("False\n", "", 1)
    assert run.cmd('set FORCECPU="0" && python seen.py').ok().stdout.startswith("None")


def test_pythonw_which_has_no_streams(run):
    run.write("w.py", "import forcecpu, asks, seen; print(seen.state(), file=open('out', 'w'))")
    start = [PYTHON.replace("python.exe", "pythonw.exe"), *MODULE[1:], *RULES, "w.py"]
    run.python("-c", f"import subprocess; subprocess.run({start!a}, check=True, creationflags=0x8)").ok()
    assert (run.folder / "out").read_text() == PROTECTED


def test_follow_mode(run):
    run.write("f.py", "import forcecpu.follow, seen; print(seen.win32())")
    seen = [run.python("f.py", flag).ok().stdout for flag in ("--use_gpu=False", "--use_gpu=True")]
    assert seen == ["-1\n", "None\n"]
    assert run.cmd("set FORCECPU=follow && python seen.py --device cpu").ok().stdout == PROTECTED


@pytest.mark.parametrize(
    ("name", "folder"),
    [(r"tools\t.py", "."), (r".\t.py", "tools"), ("tools/t.py", "."), (r"..\tools\t.py", "tools"), (r".\tools", ".")],
)
def test_the_runner_names_the_script_as_python_does(run, name, folder):
    for file in ("t.py", "__main__.py"):
        run.write(f"tools/{file}", "import sys; print(__file__, sys.argv, sys.path[0])")
    ours, pythons = (run.command(*start, name, cwd=run.folder / folder).ok() for start in (MODULE, [PYTHON]))
    assert ours.stdout == pythons.stdout


def test_installed_under_a_chinese_path(run):
    # scripts/wine.py builds the wheel on Linux.
    if not (wheel := os.environ.get("BUILT_WHEEL")):
        pip("wheel", "--no-deps", "--wheel-dir", run.folder, ROOT)
        (wheel,) = run.folder.glob("*.whl")
    python = run.venv("张三 的环境", with_forcecpu=True)
    lend_our_dependencies(python.parents[1] / "Lib" / "site-packages")
    options = "--no-index --no-deps --no-compile --ignore-installed".split()
    run.command(python, "-m", "pip", "--isolated", "install", *options, wheel).ok()
    command = python.with_name("forcecpu.exe")
    assert ascii("张三")[1:-1] in run.command(command, "-c", "import forcecpu; print(ascii(forcecpu))").ok().stdout
    assert run.command(command, *RULES, "--exec", run.venv(), "asks.py").ok().stdout == "False\n"
    assert run.command(python, "seen.py", env={"FORCECPU": 1}).ok().stdout == PROTECTED


def test_the_help_is_for_windows_shells(run):
    text = run.forcecpu("--help").ok().stdout
    assert "set FORCECPU=1" in text and "$env:FORCECPU" in text and "FORCECPU=1 python" not in text
