import signal
import subprocess
import sys

import pytest

from tests.harness.runner import COMMAND, assert_refused, clean_environment

pytestmark = pytest.mark.usefixtures("probe")

REPORT = "from probe import *; print(upload(), sees_gpu())"
# The way that Windows takes, which runs here too.
WAITING = "import os, sys; from forcecpu.cli import execute; sys.exit(execute.run_and_wait(sys.argv[1:], os.environ))"


@pytest.mark.parametrize("first_line", ["#!/bin/sh", ""])
def test_a_shell_script_that_picks_a_gpu_is_protected(run, first_line):
    script = run.write(
        "job.sh", f'{first_line}\nCUDA_VISIBLE_DEVICES=0 {sys.executable} -c "{REPORT}"\necho "$1"; exit 9'
    )
    script.chmod(0o755)
    assert run.command("sh", script, "a b", gpu=True).stdout == "False True\na b\n"
    log = run.folder / "log.jsonl"
    outcome = run.command(COMMAND, "--log", log.name, "--exec", "./job.sh", "a b", gpu=True, log=log)
    assert (outcome.status, outcome.stdout, len(outcome.records)) == (9, "True False\na b\n", 1)
    assert not outcome.gpu_contacts


def test_python_reads_the_users_value_through_a_shell_and_a_second_forcecpu(run):
    program = "import os, probe; print(os.environ['CUDA_VISIBLE_DEVICES'], probe.sees_gpu())"
    job = ["sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES"; "$0" -c "$1"', sys.executable, program]
    outcome = run.command(COMMAND, "--exec", COMMAND, "--exec", *job, env={"CUDA_VISIBLE_DEVICES": "0"}, gpu=True)
    assert (outcome.ok().stdout, outcome.gpu_contacts) == ("-1\n0 False\n", [])


def test_options_beat_variables_and_follow_reads_the_command(run):
    start = [COMMAND, "--mode", "follow", "--exec", "--", "sh", "-c", 'echo "$FORCECPU $CUDA_VISIBLE_DEVICES"', "job"]
    assert run.command(*start, "--cpu", env={"FORCECPU": "strict"}).ok().stdout == "redirect -1\n"
    assert run.command(*start, env={"FORCECPU": "strict"}).ok().stdout == "follow \n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, getattr(signal, "SIGKILL", None)])
@pytest.mark.posix("signals")
def test_signals_reach_the_command(number):
    start = [COMMAND, "--exec", "sh", "-c", "echo up; exec sleep 600"]
    with subprocess.Popen(start, stdout=subprocess.PIPE, env=clean_environment(), preexec_fn=hear_ctrl_c) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(120) == -number


def hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_the_command_does_not_inherit_pythons_ignored_signals(run):
    outcome = run.command(COMMAND, "--exec", "sh", "-c", "yes | head -1").ok()
    assert (outcome.stdout, outcome.stderr) == ("y\n", "")


@pytest.mark.posix("the permission to execute")
def test_a_command_that_cannot_run_gets_a_shells_status(run):
    run.write("plain.txt", "")
    missing, refused = (run.command(COMMAND, "--exec", name) for name in ("no-such-command", "./plain.txt"))
    assert_refused(missing, "no-such-command", "not found")
    assert_refused(refused, "plain.txt", "Permission denied")
    assert (missing.status, refused.status) == (127, 126)


def test_without_exec_the_status_is_passed_on_and_ctrl_c_is_left_to_the_command(run):
    outcome = run.python("-c", WAITING, "sh", "-c", "kill -INT $PPID; echo alive; exit 5")
    assert (outcome.status, outcome.stdout, outcome.stderr) == (5, "alive\n", "")
