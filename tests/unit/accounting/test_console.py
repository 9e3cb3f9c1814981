"""Stderr: its lines and diagnosis, and what can go wrong with it."""

import os
import re
import sys

import pytest

from tests.harness import systems

pytestmark = pytest.mark.usefixtures("probe")


def test_one_line_per_call_site_and_a_diagnosis_at_exit(run):
    outcome = run("from probe import upload\nupload(8)\nfor _ in range(3): upload(1 << 20, api='zeros')\nprint('mine')")
    assert outcome.ok().stdout == "mine\n"
    stderr = re.sub(r"process \d+", "process N", outcome.stderr.replace(f"{run.folder}{os.sep}", ""))
    assert [" ".join(line.split()) for line in stderr.splitlines()] == [
        "forcecpu: program.py:2: Tensor.cuda asked for 8 B on cuda:0, kept on the CPU",
        "forcecpu: program.py:3: zeros asked for 1.0 MiB on cuda:0, kept on the CPU",
        "forcecpu: 4 GPU attempts redirected in process N",
        "forcecpu: 1. zeros puts data on cuda:0: 3 attempts, 3.0 MiB",
        "forcecpu: at program.py:3",
        "forcecpu: | for _ in range(3): upload(1 << 20, api='zeros')",
        """forcecpu: fix: use "cpu" there, or a device that the program's own flag chooses""",
        "forcecpu: 2. Tensor.cuda puts data on cuda:0: 1 attempt, 8 B",
        "forcecpu: at program.py:2",
        "forcecpu: | upload(8)",
        'forcecpu: fix: drop .cuda(), or write .to(device) with a device that can be "cpu"',
    ]


def test_a_tensor_on_a_default_device_has_not_asked_for_it(run):
    program = (
        "from probe import upload\nupload(None, 'device', 'torch.set_default_device')\nupload(api='ones')\nupload()"
    )
    assert re.findall(r"program.py:\d: (.*), kept", run(program).ok().stderr) == [
        "torch.set_default_device asked for cuda:0",
        "ones would have used 8 B on cuda:0",
        "Tensor.cuda asked for 8 B on cuda:0",
    ]


def test_it_is_short_however_many_call_sites_there_are(run):
    outcome = run("from probe import upload\n" + "upload()\n" * 300).ok()
    assert len(outcome.stderr.splitlines()) < 40 and len(outcome.records) == 300
    assert "300 GPU attempts" in outcome.stderr and "293 more causes" in outcome.stderr


def test_the_diagnosis_leaves_ctrl_c_its_exit_status(run):
    outcome = run("import probe\nprobe.upload()\nraise KeyboardInterrupt")
    assert outcome.status == systems.INTERRUPTED
    assert "fix: " in outcome.stderr


def test_it_is_silent_with_nothing_to_tell_or_when_asked(run):
    assert run("print(1)").ok().stderr == ""
    assert run("import probe; probe.upload()", options=["--quiet"]).ok().stderr == ""


@pytest.mark.posix("control characters in a name")
def test_control_characters_and_markup_stay_text(run):
    script = run.write("a\x1b[2J\n{x}<red>.py", "import probe; probe.upload(device='cuda\\r\\x9b')")
    stderr = run(script).ok().stderr
    assert r"a\x1b[2J\n{x}<red>.py:1" in stderr and r"cuda\r\x9b" in stderr
    assert all(line.startswith("forcecpu: ") and line.isprintable() for line in stderr.split("\n")[:-1])


@pytest.mark.parametrize(
    "fault",
    [
        "sys.stderr.close()",
        "sys.stderr = None",
        "del sys.stderr",
        "sys.stderr = sys.stdout",
        "sys.stderr = type('Broken', (), {'flush': lambda self: None})()",
        "os.close(2)",
        "os.close(2); mine = open('mine.txt', 'w')",
        "reading, writing = os.pipe(); os.dup2(writing, 2); os.close(reading)",
        pytest.param("os.dup2(os.open('/dev/full', os.O_WRONLY), 2)", marks=pytest.mark.posix("/dev/full")),
    ],
)
def test_a_broken_stderr_harms_nothing(run, fault):
    mine = run.write("mine.txt", "")
    outcome = run(f"import os, sys, probe\n{fault}\nprint(probe.upload())", env={"PYTHONUNBUFFERED": None}).ok()
    assert (outcome.stdout, len(outcome.records), mine.read_text()) == ("True\n", 1, "")


def test_with_no_standard_streams_the_log_does_not_take_their_place(run):
    script = run.write("program.py", "import os, probe; os.system('echo out; echo err >&2'); assert probe.upload()")
    log = run.folder / "log.jsonl"
    outcome = run.command("sh", "-c", f"exec {sys.executable} -m forcecpu --log {log} {script} <&- >&- 2>&-", log=log)
    assert len(outcome.ok().records) == 1


@pytest.mark.posix("fork")
def test_fork_while_threads_log(run):
    program = """
        import os, signal, threading, time
        from probe import console, policy, upload

        # As a framework's patches do. The probe's imports are the program's own, which a fork could cut short.
        policy(), console()

        def chatter():
            while running:
                upload()
                console().info("busy")
                time.sleep(0.001)

        running = True
        threads = [threading.Thread(target=chatter, daemon=True) for _ in range(4)]
        [thread.start() for thread in threads]
        # The first forks come while a thread is still importing loguru, and asyncio for it.
        for _ in range(12):
            time.sleep(0.01)
            child = os.fork()
            if child == 0:
                signal.alarm(100)
                import asyncio, logging
                upload(1, api="child")
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        running = False
        [thread.join() for thread in threads]
    """
    outcome = run(program).ok()
    assert len({record["pid"] for record in outcome.records if record["api"] == "child"}) == 12
    assert outcome.stderr.count("forcecpu: 1 GPU attempt redirected") == 12


def test_the_scripts_loguru_and_ours_never_meet(run):
    program = """
        import sys
        from loguru import logger
        from probe import loguru_is_loaded, upload
        logger.remove()
        logger.add(sys.stdout, format="{message}", level=0, serialize=False)
        upload()
        logger.info("mine")
        logger.disable("")
        logger.remove()
        upload()
        assert loguru_is_loaded()
    """
    outcome = run(program, env={"LOGURU_LEVEL": "CRITICAL", "LOGURU_SERIALIZE": "1", "LOGURU_FORMAT": "x"}).ok()
    assert (outcome.stdout, outcome.stderr.count("kept on the CPU")) == ("mine\n", 2)
    assert "mine" not in outcome.stderr and "2 GPU attempts" in outcome.stderr
