"""The modes, and switching on and off."""

import pytest

pytestmark = pytest.mark.usefixtures("probe")

SNAPSHOT = """
import builtins, os, subprocess, sys
def snapshot():
    owners = (os, sys, builtins, subprocess, subprocess.Popen, os.environ)
    functions = [{name: value for name, value in vars(owner).items() if callable(value)} for owner in owners]
    return functions, list(sys.meta_path), list(sys.path), dict(os.environ), sorted(os.popen("env"))
"""


@pytest.mark.parametrize(
    ("mode", "stdout", "actions", "status"),
    [
        ("redirect", "False True True", ["redirected", "redirected"], 0),
        ("strict", "False True", ["redirected", "blocked"], 1),
        ("audit", "True False False", ["allowed", "allowed"], 0),
        ("follow", "True False False", [], 0),
    ],
)
def test_each_mode(run, mode, stdout, actions, status):
    program = "from probe import *\nprint(sees_gpu(), upload(None, 'default'))\nprint(upload())"
    outcome = run(program, options=["--mode", mode], gpu=True)
    assert (outcome.status, outcome.stdout.split()) == (status, stdout.split())
    assert [record["action"] for record in outcome.records] == actions


@pytest.mark.parametrize(("value", "enabled"), [(None, True), ("", True), ("0", False), (" No ", False)])
def test_the_import_switches_on_unless_the_variable_says_off(run, value, enabled):
    outcome = run.bare(
        "import forcecpu, probe; print(forcecpu.is_enabled(), probe.sees_gpu())", env={"FORCECPU": value}, gpu=True
    )
    assert (outcome.ok().stdout, outcome.stderr) == (f"{enabled} {not enabled}\n", "")


def test_the_import_leaves_the_runners_settings_alone(run):
    program = "import forcecpu, forcecpu.follow, probe; print(probe.upload())"
    assert run(program, "--cpu", options=["--mode", "audit"]).ok().stdout == "False\n"


@pytest.mark.parametrize("gpu", [None, "1,2"])
def test_disable_restores_everything_and_enable_works_again(run, gpu):
    run.write("state.py", SNAPSHOT)
    program = """
        from state import snapshot
        from probe import upload
        before = snapshot()
        import forcecpu
        for mode in ("redirect", "redirect", "audit", "follow", "strict"):
            forcecpu.enable(mode, log="log.jsonl", quiet=True)
            assert snapshot() != before
        for _ in range(2):
            forcecpu.disable()
            assert snapshot() == before and not forcecpu.is_enabled() and not upload()
        forcecpu.enable()
        assert forcecpu.is_enabled() and upload(5)
        assert [(attempt["bytes"], attempt["line"]) for attempt in forcecpu.attempts()] == [(5, 12)]
    """
    run.bare(program, env={"CUDA_VISIBLE_DEVICES": gpu}).ok()


def test_a_bad_setting_changes_nothing(run):
    program = """
        import forcecpu, probe
        for bad in ({"mode": "fast"}, {"log": "nowhere/log"}, {"pretend": "x"}, {"quiet": "x"}, {"rules": "missing"}):
            try:
                forcecpu.enable(**bad)
            except ValueError:
                print(probe.upload())
    """
    outcome = run(program).ok()
    assert (outcome.stdout, len(outcome.records)) == ("True\n" * 5, 5)


def test_a_strict_error_comes_back_from_a_worker(run):
    program = """
        import concurrent.futures, forcecpu, probe
        if __name__ == "__main__":
            with concurrent.futures.ProcessPoolExecutor(1) as pool:
                error = pool.submit(eval, "__import__('probe').upload()").exception()
            print(type(error) is forcecpu.GpuAttemptError, error)
    """
    assert run(program, options=["--mode", "strict"]).stdout.startswith("True Tensor.cuda asked for cuda:0")
