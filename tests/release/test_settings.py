"""The options and variables of release 0.1.0, with every value that its manual lists."""

import json

import pytest

pytestmark = pytest.mark.usefixtures("probe")

# It never imports forcecpu, so only the option or the variable can have switched it on.
PROGRAM = """
    import os, sys
    from probe import upload
    try:
        outcome = "redirected" if upload() else "untouched"
    except RuntimeError as error:
        outcome = type(error).__name__
    logged = len(sys.modules["forcecpu"].attempts()) if "forcecpu" in sys.modules else 0
    print(outcome, "hidden" if os.environ.get("CUDA_VISIBLE_DEVICES") == "-1" else "visible", logged)
"""
REDIRECTED, STRICT, OFF = "redirected hidden 1", "GpuAttemptError hidden 1", "untouched visible 0"
MODES = {"redirect": REDIRECTED, "strict": STRICT, "audit": "untouched visible 1", "follow": OFF, "off": OFF}
SYNONYMS = {
    **dict.fromkeys(["1", "true", "on", "yes", " Redirect "], REDIRECTED),
    **dict.fromkeys(["0", "false", "no"], OFF),
}
QUIET = {"FORCECPU_QUIET": "1"}
VARIABLES = {
    "--mode": "FORCECPU",
    "--log": "FORCECPU_LOG",
    "--pretend": "FORCECPU_PRETEND",
    "--rules": "FORCECPU_RULES",
}


@pytest.fixture(params=["option", "variable"])
def run_with(request, run):
    """Runs a program quietly with one setting, given as an option or through its variable."""

    def start(option, value, program=PROGRAM, *arguments):
        path = run.write("program.py", program)
        if request.param == "option":
            return run.python("-m", "forcecpu", "--quiet", option, value, path, *arguments)
        return run.python(path, *arguments, env={"FORCECPU": "1", **QUIET, VARIABLES[option]: value})

    return start


@pytest.mark.parametrize("mode", MODES)
def test_each_mode(run_with, mode):
    outcome = run_with("--mode", mode)
    assert outcome.stdout.strip() == MODES[mode], outcome.stderr
    assert (outcome.status != 0) == (mode == "strict")


@pytest.mark.parametrize("value", SYNONYMS)
def test_each_synonym_of_a_mode_in_the_variable(run, value):
    assert run.bare(PROGRAM, env={"FORCECPU": value, **QUIET}).ok().stdout.strip() == SYNONYMS[value]


@pytest.mark.parametrize("value", ["1", "0"])
def test_the_option_takes_synonyms_too(run, value):
    assert run(PROGRAM, options=["--quiet", "--mode", value]).ok().stdout.strip() == SYNONYMS[value]


def test_follow_mode_reads_the_programs_own_flag(run_with):
    assert run_with("--mode", "follow", PROGRAM, "--use_gpu=False").ok().stdout.strip() == REDIRECTED


def test_the_log_is_appended_to_and_quiet_prints_nothing(run, run_with):
    log = run.write("gpu.jsonl", '"an earlier line"\n')
    assert run_with("--log", log.name).ok().stderr == ""
    earlier, record = map(json.loads, log.read_text().splitlines())
    assert (earlier, record["bytes"]) == ("an earlier line", 8)


@pytest.mark.parametrize("when", ["guards", "always", "never"])
def test_each_value_of_pretend_is_accepted_and_passed_on(run_with, when):
    """Only a framework asks the questions that this setting answers, so the frameworks' tests check the answers."""
    program = "import os; print(os.environ.get('FORCECPU_PRETEND', 'guards'))"
    assert run_with("--pretend", when, program).ok().stdout.strip() == when


def test_the_rules_file_is_applied(run, run_with):
    run.write("rules.toml", '[[rule]]\ntarget = "models.build"\nforce = { use_gpu = false }')
    run.write("models.py", "def build(use_gpu=True): return use_gpu")
    assert run_with("--rules", "rules.toml", "import models; print(models.build())").ok().stdout == "False\n"


@pytest.mark.parametrize(
    ("option", "value"),
    [("--mode", "fast"), ("--log", "absent/gpu.jsonl"), ("--pretend", "often"), ("--rules", "absent.toml")],
)
def test_a_bad_value_stops_the_program_before_it_starts(run_with, option, value):
    outcome = run_with(option, value)
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert value in outcome.stderr


def test_without_settings_the_runner_redirects_and_reports_on_stderr(run):
    outcome = run.python("-m", "forcecpu", run.write("program.py", PROGRAM)).ok()
    assert outcome.stdout.strip() == REDIRECTED
    assert outcome.stderr.startswith("forcecpu: ") and "Tensor.cuda" in outcome.stderr


def test_without_the_variable_python_does_not_load_forcecpu(run):
    assert run.python("-c", "import sys; print('forcecpu' in sys.modules)").ok().stdout == "False\n"


def test_the_runner_enforces_although_the_variable_says_off(run):
    assert run(PROGRAM, env={"FORCECPU": "0", **QUIET}).ok().stdout.strip() == REDIRECTED


def test_each_option_beats_its_variable(run):
    run.write("empty.toml", "")
    variables = {
        "FORCECPU": "strict",
        "FORCECPU_LOG": "unused.jsonl",
        "FORCECPU_QUIET": "0",
        "FORCECPU_PRETEND": "always",
        "FORCECPU_RULES": "absent.toml",
    }
    options = ["--mode=redirect", "--quiet", "--pretend=never", "--rules=empty.toml"]
    outcome = run(PROGRAM + "    print(os.environ['FORCECPU_PRETEND'])", options=options, env=variables).ok()
    assert (outcome.stdout.splitlines(), outcome.stderr, len(outcome.records)) == ([REDIRECTED, "never"], "", 1)
    assert not (run.folder / "unused.jsonl").exists()


def test_a_child_with_an_environment_of_its_own_inherits_the_settings(run):
    run.write("child.py", PROGRAM)
    parent = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'], env={})"
    outcome = run(parent, options=["--mode", "strict", "--quiet"])
    assert outcome.stdout.strip() == STRICT
    assert [record["action"] for record in outcome.records] == ["blocked"]
