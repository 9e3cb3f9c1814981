import collections
import json
import time

import pytest

from tests.harness import systems

pytestmark = pytest.mark.usefixtures("probe")


def warnings(outcome):
    return [line for line in outcome.stderr.splitlines() if "cannot write the log" in line]


def test_a_record_has_the_documented_fields_and_matches_attempts(run):
    program = """
        import forcecpu, json, os
        from probe import upload
        def load():
            upload(1 << 40, api='say "100%s"')
            upload(None, "device", device=None)
        load()
        print(json.dumps([os.getpid(), forcecpu.attempts()]))
    """
    started = time.time()
    outcome = run(program).ok()
    pid, attempts = json.loads(outcome.stdout)
    first, second = outcome.records
    assert first == {
        "v": 1,
        "time": pytest.approx(attempts[0]["time"], abs=1e-5),
        "pid": pid,
        "kind": "allocation",
        "framework": "torch",
        "api": 'say "100%s"',
        "device": "cuda:0",
        "bytes": 1 << 40,
        "file": str(run.folder / "program.py"),
        "line": 4,
        "function": "load",
        "inside": [],
        "action": "redirected",
        "caller_file": str(run.folder / "program.py"),
        "caller_line": 4,
    }
    assert started <= first["time"] <= second["time"] <= time.time()
    assert (second["bytes"], second["device"]) == (None, None)
    assert [{**record, "time": 0} for record in outcome.records] == [{**attempt, "time": 0} for attempt in attempts]


def test_it_survives_a_kill(run):
    outcome = run("import os, probe\nfor _ in range(100): probe.upload()\nos.kill(os.getpid(), 9)")
    assert (outcome.status, len(outcome.records)) == (9 if systems.WINDOWS else -9, 100)


def test_it_is_appended_to_even_after_a_torn_line(run):
    log = run.write("log.jsonl", 'earlier\n{"v": 1, "ti')
    run.bare("import probe; probe.upload()", env={"FORCECPU": 1, "FORCECPU_LOG": log}).ok()
    *earlier, last = log.read_text().splitlines()
    assert (earlier, json.loads(last)["bytes"]) == (["earlier", '{"v": 1, "ti'], 8)


@pytest.mark.posix("fork")
def test_eight_processes_of_eight_threads_lose_and_tear_nothing(run):
    program = """
        import multiprocessing, sys, threading
        from probe import upload

        def work(barrier):
            sys.setswitchinterval(1e-5)
            threads = [threading.Thread(target=lambda n=n: [upload(n * 500 + i) for i in range(500)]) for n in range(8)]
            barrier.wait()
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]

        if __name__ == "__main__":
            barrier = multiprocessing.get_context("spawn").Barrier(8)
            contexts = map(multiprocessing.get_context, ["fork", "spawn"] * 4)
            workers = [context.Process(target=work, args=[barrier]) for context in contexts]
            [worker.start() for worker in workers]
            [worker.join() for worker in workers]
    """
    sizes = collections.defaultdict(list)
    for record in run(program, options=["--quiet"]).ok().records:
        sizes[record["pid"]].append(record["bytes"])
    assert [sorted(each) for each in sizes.values()] == [list(range(4000))] * 8


@pytest.mark.parametrize("log", ["/dev/full", "limited.jsonl"])
@pytest.mark.posix("its limits on files")
def test_a_full_disk_gives_one_warning_and_the_run_goes_on(run, log):
    program = """
        import resource, probe
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        print(all(probe.upload() for _ in range(50)))
    """
    outcome = run.bare(program, env={"FORCECPU": 1, "FORCECPU_LOG": log}).ok()
    assert (outcome.stdout, len(warnings(outcome))) == ("True\n", 1)
    assert "50 GPU attempts redirected" in outcome.stderr


@pytest.mark.parametrize("who", ["upload_often()", "subprocess.run([sys.executable, __file__, 'child'], check=True)"])
@pytest.mark.posix("deleting the folder of an open file")
def test_a_deleted_folder_gives_one_warning_and_the_run_goes_on(run, who):
    program = f"""
        import shutil, subprocess, sys, probe
        def upload_often():
            print(all(probe.upload() for _ in range(50)))
        if sys.argv[1:]:
            sys.exit(upload_often())
        probe.upload()
        shutil.rmtree("logs")
        {who}
    """
    (run.folder / "logs").mkdir()
    outcome = run.bare(program, env={"FORCECPU": 1, "FORCECPU_LOG": "logs/log.jsonl", "FORCECPU_QUIET": 1}).ok()
    # Each process that has lost records says so once.
    assert (outcome.stdout, len(warnings(outcome))) == ("True\n", 1 + ("child" in who))


def test_a_program_that_closes_every_descriptor_loses_no_record_and_gains_none(run):
    program = """
        import os, probe
        for round in range(3):
            probe.upload()
            os.closerange(3, 1000)
            with open("mine.txt", "a") as file:
                probe.upload()
                file.write("mine")
    """
    outcome = run(program, options=["--quiet"]).ok()
    assert (len(outcome.records), outcome.stderr) == (6, "")
    assert (run.folder / "mine.txt").read_text() == "mine" * 3


@pytest.mark.posix("its locales")
def test_non_ascii_paths_under_a_locale_without_them(run):
    script = run.write("视频 é/预测.py", "import probe; probe.upload()")
    log = script.with_name("日志.jsonl")
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": 0, "PYTHONUTF8": 0, "PYTHONPATH": run.folder}
    outcome = run.python("-m", "forcecpu", "--log", log, script, env=locale, log=log).ok()
    assert outcome.records[0]["file"] == str(script)
    assert outcome.stderr.isascii() and ".py:1: Tensor.cuda" in outcome.stderr
    assert "| import probe" in run.python("-m", "forcecpu", "--report", log, env=locale).ok().stdout
