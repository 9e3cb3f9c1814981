"""Strict mode's exit status, and the last words of a process."""

import pytest

from tests.harness import systems

pytestmark = pytest.mark.usefixtures("probe")

SWALLOW = """
import atexit, os, sys, probe
try:
    probe.upload()
except Exception:
    pass
"""


@pytest.mark.parametrize("way", ["runner", "variable"])
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("", 1),
        ("sys.exit(0)", 1),
        ("raise SystemExit", 1),
        ("sys.exit(256)", 256 if systems.WINDOWS else 1),
        ("os._exit(0)", 1),
        ("import forcecpu; forcecpu.disable()", 1),
        ("sys.exit(7)", 7),
        ("os._exit(7)", 7),
        ("raise KeyboardInterrupt", systems.INTERRUPTED),
    ],
)
def test_a_swallowed_error_still_fails_the_run(run, way, ending, status):
    if way == "runner":
        outcome = run(SWALLOW + ending, options=["--mode", "strict", "--quiet"])
    else:
        outcome = run.bare(SWALLOW + ending, env={"FORCECPU": "strict", "FORCECPU_QUIET": 1})
    assert outcome.status == status
    assert ("program.py:3" in outcome.stderr) == (status == 1)


def test_the_runner_keeps_a_status_that_was_raised(run):
    assert run(SWALLOW + "raise SystemExit(7)", options=["--mode", "strict"]).status == 7


@pytest.mark.parametrize("platform", ["", "sys.modules['ctypes'] = None"], ids=["here", "without libc"])
def test_failing_the_run_loses_none_of_its_output(run, platform):
    program = SWALLOW + f"{platform}\nfile = open('out', 'w'); file.write('kept'); atexit.register(print, 'bye')"
    outcome = run(program, options=["--mode", "strict"], env={"PYTHONUNBUFFERED": None})
    assert (outcome.status, outcome.stdout, (run.folder / "out").read_text()) == (1, "bye\n", "kept")


def test_a_clean_strict_run_passes(run):
    assert run("import probe; probe.upload(None, 'default')", options=["--mode", "strict"]).ok().records


@pytest.mark.posix("fork")
def test_a_forked_worker_answers_for_its_own_attempts_only(run):
    program = SWALLOW + "print(os.wait()[1]) if os.fork() else os._exit(0)"
    outcome = run(program, options=["--mode", "strict"])
    assert (outcome.status, outcome.stdout, outcome.stderr.count("1 GPU attempt")) == (1, "0\n", 1)
