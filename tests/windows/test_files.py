"""The log, the report and the rules file, with Windows' paths and encodings."""

import json
import os
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from tests.harness import systems
from tests.harness.runner import assert_refused, clean_environment
from tests.windows.helpers import FILES, MODULE, RULES

LOGGING = *RULES, "--log", "a.jsonl"


def test_four_processes_share_a_log(run):
    # Wine's own appends overwrite each other, so there the processes take turns.
    program = f"""
        import multiprocessing as mp
        from detector import Detector

        def work(barrier, turn):
            barrier.wait()
            for _ in range(2000):
                with turn:
                    Detector(use_gpu=True)

        if __name__ == "__main__":
            shared = mp.Barrier(4), mp.Semaphore({1 if systems.WINE else 4})
            workers = [mp.Process(target=work, args=shared) for _ in range(4)]
            [each.start() for each in workers], [each.join() for each in workers]
    """
    run.forcecpu("--quiet", *LOGGING, run.write("m.py", program)).ok()
    assert len(run.records("a.jsonl")) == 8000
    assert "8000 GPU attempts, from 4 processes" in run.forcecpu("--report", "a.jsonl").ok().stdout.replace("8,0", "80")


def test_the_log_is_appended_to(run):
    for _ in range(2):
        run.forcecpu(*LOGGING, "asks.py").ok()
    assert len(run.records("a.jsonl")) == 2


def test_a_log_on_the_null_device_or_on_no_drive(run):
    assert "cannot write" not in run.forcecpu(*RULES, "--log", "NUL", "asks.py").ok().stderr
    outcome = run.forcecpu("--log", r"Q:\a.jsonl", "asks.py")
    assert_refused(outcome, "cannot write the log")
    assert outcome.status == 2


def test_a_log_that_is_deleted_mid_run(run):
    run.write("d.py", "import os, time, asks\nos.remove('a.jsonl'); time.sleep(.1); asks.Detector(use_gpu=True)")
    outcome = run.forcecpu(*LOGGING, "d.py").ok()
    if systems.WINE:
        pytest.skip("the program goes on, but Wine deletes a file only when it is closed")
    assert "it was deleted" in outcome.stderr


def test_the_report_expands_wildcards_since_no_shell_does(run):
    (run.folder / "[logs]").mkdir()
    for name in "ab":
        run.forcecpu(*RULES, "--log", f"[logs]/{name}.jsonl", "asks.py").ok()
    assert run.cmd(r"forcecpu --report [logs]\*.jsonl").ok().stdout.startswith("2 GPU attempts")
    assert_refused(run.cmd("forcecpu --report ?.jsonl"), "no file matches")


def test_a_report_into_a_closed_pipe(run):
    run.forcecpu(*LOGGING, "asks.py").ok()
    (record,) = run.records("a.jsonl")
    log = run.write("b.jsonl", "".join(json.dumps({**record, "line": line}) + "\n" for line in range(5000)))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*MODULE, "--report", str(log)], env=clean_environment(), **pipes) as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_rules_as_notepad_saves_them(run):
    def saved_as(encoding):
        (run.folder / "r.toml").write_text("# 检测器\n" + FILES["rules.toml"], encoding=encoding)
        return run.forcecpu("--rules", "r.toml", "asks.py")

    assert [saved_as(encoding).ok().stdout for encoding in ("utf-8", "utf-8-sig", "utf-16")] == ["False\n"] * 3
    outcome = saved_as("gbk")
    assert_refused(outcome, "save the rules file as UTF-8")
    assert outcome.status == 2


def test_chinese_paths_on_another_drive(run):
    with tempfile.TemporaryDirectory(dir="D:\\" if os.path.isdir("D:\\") else None) as top:
        folder = Path(top, "视频 识别 100%")
        rules, script, log = folder / "规则.toml", folder / "预测.py", folder / "日志 😀.jsonl"
        run.write(folder / "detector.py", FILES["detector.py"])
        run.write(rules, FILES["rules.toml"])
        source = """\
            # coding: gbk
            from detector import Detector
            Detector(use_gpu=True)  # 检测
        """
        script.write_text(textwrap.dedent(source), encoding="gbk")
        for way in ([], ["--exec", "python"]):
            outcome = run.forcecpu("--rules", rules, "--log", log, *way, script).ok()
        assert [record["file"] for record in run.records(log)] == [str(script)] * 2
        report = run.forcecpu("--report", log).ok().stdout
    # Another code page gets escapes in place of these letters.
    if "视".encode("mbcs", "replace") != b"?":
        assert f"{script}:3" in outcome.stderr and f"{script}:3" in report and "# 检测" in report


def test_a_packages_exe_is_not_the_users_code(run):
    run.write("site-packages/library.py", FILES["asks.py"])
    # pip's launchers are archives like this one, with a program in front.
    program = "import zipfile; zipfile.ZipFile('tool.exe', 'w').writestr('__main__.py', 'import library')"
    run.python("-c", program).ok()
    search_path = os.pathsep.join([str(run.folder / "site-packages"), str(run.folder)])
    run.forcecpu(*LOGGING, run.folder / "tool.exe", env={"PYTHONPATH": search_path}).ok()
    assert [(Path(record["file"]).name, record["caller_file"]) for record in run.records("a.jsonl")] == [
        ("library.py", None)
    ]
