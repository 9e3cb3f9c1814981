import json
import sys

import pytest

import forcecpu
from tests.harness.runner import COMMAND, assert_refused

pytestmark = pytest.mark.usefixtures("probe")

SHOW = "import json, probe; print(json.dumps(probe.settings()))"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "no program"),
        ("--quiet", "no program"),
        ("--mode fast program.py", "'fast'"),
        ("--mode= program.py", "mode is empty"),
        ("--mode", "--mode needs a value"),
        ("--log --quiet program.py", "--log needs a value"),
        ("--pretend maybe program.py", "'maybe'"),
        ("--quiet=no program.py", "takes no value"),
        ("--use_gpu=False program.py", "unknown option --use_gpu=False"),
        ("-u program.py", "python -u -m forcecpu"),
        ("missing.py", "missing.py': No such file"),
        ("torchrun program.py", "--exec"),
        ("-m", "-m needs"),
        ("-c", "-c needs"),
        ("--exec", "--exec needs"),
        ("--report", "--report needs"),
        ("--doctor program.py", "runs no program"),
        ("--log nowhere/log.jsonl program.py", "nowhere/log.jsonl: No such file"),
        ("--log . program.py", "Is a directory"),
        ("--log program.py program.py", "is a Python program"),
        ("--log nowhere/log.jsonl --exec echo ran", "nowhere/log.jsonl"),
        ("--rules missing.toml program.py", "missing.toml"),
        ("--rules missing.toml --exec echo ran", "missing.toml"),
    ],
)
def test_bad_input_is_refused_before_the_program_starts(run, arguments, cause):
    program = run.write("program.py", "print('ran')")
    assert_refused(run.python("-m", "forcecpu", *arguments.split()), cause)
    assert program.read_text() == "print('ran')"


@pytest.mark.parametrize("launcher", ["module", "attached module", "command"])
def test_an_option_beats_its_variable_even_a_bad_one(run, launcher):
    bad = {"FORCECPU": "x", "FORCECPU_LOG": "no/log", "FORCECPU_QUIET": "x", "FORCECPU_PRETEND": "x"}
    start = {"module": [sys.executable, "-m", "forcecpu"], "command": [COMMAND]}
    start["attached module"] = [start["module"][0], "-umforcecpu"]
    options = ["--mode", " Strict ", "--log=mine.jsonl", "--quiet", "--pretend", "NEVER"]
    assert json.loads(run.command(*start[launcher], *options, "-c", SHOW, env=bad).ok().stdout) == {
        "FORCECPU": "strict",
        "FORCECPU_LOG": str(run.folder / "mine.jsonl"),
        "FORCECPU_QUIET": "1",
        "FORCECPU_PRETEND": "never",
    }


@pytest.mark.parametrize(("value", "mode"), [("0", "redirect"), ("", "redirect"), ("AUDIT", "audit")])
def test_without_options_the_runner_reads_the_variables_but_is_never_off(run, value, mode):
    outcome = run.command(COMMAND, "-c", SHOW, env={"FORCECPU": value}).ok()
    assert json.loads(outcome.stdout) == {"FORCECPU": mode}


def test_mode_off_beats_the_variable_and_the_import(run):
    program = "import forcecpu; print(forcecpu.is_enabled())"
    assert run(program, options=["--mode", "off"], env={"FORCECPU": 1}).ok().stdout == "False\n"


def test_a_script_may_be_named_like_an_option(run):
    run.write("--quiet", "print('ran')")
    assert run.command(COMMAND, "--", "--quiet").ok().stdout == "ran\n"


def test_version_and_help_work_whatever_the_variables_say(run):
    assert run.command(COMMAND, "--version", env={"FORCECPU": "x"}).ok().stdout.split()[1] == forcecpu.__version__
    usage = run.command(COMMAND, "-h", env={"FORCECPU": "x"}).ok().stdout
    for option in ("--mode", "--log", "--quiet", "--pretend", "--rules", "--exec", "--doctor", "--report"):
        assert option in usage
