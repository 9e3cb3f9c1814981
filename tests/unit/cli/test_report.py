import json
import os
import re

import pytest

from tests.harness.runner import COMMAND, assert_refused

PEAK_MEMORY = """
import sys
from forcecpu.cli import report
report.run(sys.argv[1:])
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def line(**fields):
    usual = {"v": 1, "time": 0.0, "pid": 1, "kind": "allocation", "framework": "torch", "api": "Tensor.cuda"}
    usual.update(device="cuda", bytes=8, file="a.py", line=1, function="f", inside=[])
    return json.dumps({**usual, "action": "redirected", **fields}) + "\n"


def report(run, content, **how):
    (run.folder / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    return run.command(COMMAND, "--report", "log", **how)


def squeezed(outcome):
    return [re.sub(" +", " ", text).strip() for text in outcome.ok().stdout.splitlines() if text]


def tables(outcome):
    """The report without its diagnosis, which is its second paragraph."""
    heading, _, *rest = outcome.ok().stdout.split("\n\n")
    return [" ".join(text.split()) for text in "\n".join([heading, *rest]).splitlines()]


@pytest.mark.usefixtures("probe")
@pytest.mark.posix("fork")
def test_a_real_log_becomes_the_lines_to_edit(run):
    program = """
        import os
        from probe import policy, upload
        upload(100)  # small
        upload(None, "constructor", "Trainer")
        with policy().inside("Trainer"):
            upload(1024)
            for _ in range(3): upload(1 << 20)
        if os.fork() == 0:
            upload(2048)
            os._exit(0)
        os.wait()
    """
    run(program).ok()
    script = run.folder / "program.py"
    assert tables(run.command(COMMAND, "--report", *run.folder.glob("log*.jsonl"))) == [
        "7 GPU attempts, 3.0 MiB, from 2 processes",
        "inside Trainer: 5 GPU attempts, 3.0 MiB",
        "bytes count kind API call site",
        f"- 1 constructor Trainer {script}:4",
        '| upload(None, "constructor", "Trainer")',
        f"3.0 MiB 3 allocation Tensor.cuda {script}:7",
        "| for _ in range(3): upload(1 << 20)",
        f"1.0 KiB 1 allocation Tensor.cuda {script}:6",
        "| upload(1024)",
        "outside known constructors: 2 GPU attempts, 2.1 KiB",
        "bytes count kind API call site",
        f"2.0 KiB 1 allocation Tensor.cuda {script}:9",
        "| upload(2048)",
        f"100 B 1 allocation Tensor.cuda {script}:3",
        "| upload(100) # small",
    ]


def test_torn_and_foreign_lines_are_counted_and_skipped(run):
    wrong = [{"v": 2}, {"bytes": "8"}, {"bytes": -1}, {"bytes": 10**400}, {"inside": [[]]}, {"line": None}, {"api": {}}]
    foreign = ["hello\n", "[1]\n", "null\n", "{}\n", "[" * 100_000 + "\n", "x" * 3_000_000 + "\n"]
    foreign += [line(**fields) for fields in wrong]
    content = (line() + "".join(foreign) + "\n" + line()[:40] + line()).encode() + b"\xff\0\n" + line()[:-9].encode()
    lines = squeezed(report(run, content))
    assert (lines[0], lines[-1]) == ("2 GPU attempts, 16 B, from 1 process", "skipped 16 torn or foreign lines")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_saved_again_on_windows(run, encoding):
    content = (line() * 2).replace("\n", "\r\n").encode(encoding)
    assert tables(report(run, content))[::2] == [
        "2 GPU attempts, 16 B, from 1 process",
        "16 B 2 allocation Tensor.cuda a.py:1",
    ]


def test_several_logs_and_stdin(run):
    run.write("log", line(pid=2))
    assert squeezed(run.command(COMMAND, "--report", "log", "-", stdin=line()))[0].endswith("from 2 processes")


@pytest.mark.posix("control characters in a name")
def test_control_characters_stay_text_in_any_locale(run):
    source = run.write("é\x1b[2J\n.py", "x = '\x1b[31m\u202e'")
    content = line(file=str(source), api="a\rb\udc80", inside=["\x9b"])
    stdout = report(run, content, env={"PYTHONIOENCODING": "ascii"}).ok().stdout
    assert stdout.isascii() and stdout.replace("\n", "").isprintable()
    for shown in (r"\xe9\x1b[2J\n.py:1", r"a\rb\udc80", r"inside \x9b", r"x = '\x1b[31m\u202e'"):
        assert shown in stdout


@pytest.mark.posix("a named pipe")
def test_a_source_that_is_gone_or_no_file_is_left_out(run):
    os.mkfifo(run.folder / "pipe")
    run.write("short.py", "x = 1")
    content = line(file="pipe") + line(file="gone.py") + line(file="\0") + line(file=".")
    content += "".join(line(file="short.py", line=number) for number in (-1, 0, 2, 10**30))
    assert len(tables(report(run, content, timeout=120))) == 2 + 8


def test_an_empty_log_is_good_news_and_a_wrong_file_is_not(run):
    assert report(run, "").ok().stdout == "no GPU attempts\n"
    assert_refused(report(run, "print(1)\n"), "no record", "skipped 1 ")
    assert_refused(run.command(COMMAND, "--report", "missing"), "missing", "No such file")
    assert_refused(run.command(COMMAND, "--report", "."), "Is a directory")


def test_queries_alone_are_no_attempts_and_show_their_answers(run):
    query = {"kind": "query", "api": "is_available", "bytes": None}
    content = line(**query, answer=False, pretended=False) + line(**query, line=2, answer=True, pretended=True)
    assert squeezed(report(run, content)) == [
        "no GPU attempts",
        "2 queries, with nothing to fix:",
        "bytes count kind API call site",
        "- 1 query is_available = False a.py:1",
        "- 1 query is_available = True (pretended) a.py:2",
    ]


def test_new_fields_of_the_wrong_type_cost_no_record(run):
    wrong = [{"caller_file": 1, "caller_line": 1}, {"caller_file": "b.py", "caller_line": "1"}, {"answer": {"a": []}}]
    wrong += [{"framework": []}, {"device": {}}, {"kind": "of a later release"}]
    assert squeezed(report(run, "".join(line(**fields) for fields in wrong)))[0].startswith("6 GPU attempts, 48 B")


def test_a_source_file_is_opened_once_however_many_call_sites_it_has(run):
    run.write("a.py", "".join(f"x{number}.cuda()\n" for number in range(1, 501)))
    run.write("log", "".join(line(line=number) for number in range(1, 501)))
    program = """
        import sys
        from forcecpu.cli import report
        opened = []
        sys.addaudithook(lambda event, details: opened.append(details[0]) if event == "open" else None)
        report.run(["log"])
        print(opened.count("a.py"))
    """
    lines = squeezed(run.bare(program, env={"FORCECPU": "0"}))
    assert lines[-2:] == ["| x500.cuda()", "1"]


def test_a_reader_that_leaves_early_is_no_error(run):
    run.write("log", "".join(line(line=number) for number in range(5000)))
    assert run.command("sh", "-c", f"{COMMAND} --report log | head -1").stderr == ""


def test_a_long_log_with_endless_call_sites_takes_flat_memory(run):
    template = line(line=777, bytes=777).replace("777", "%d")
    peaks = []
    for count in (30_000, 200_000):
        with open(run.folder / "log", "w") as log:
            log.writelines(template % (number, number) for number in range(count))
        lines = tables(run.python("-c", PEAK_MEMORY, "log"))
        assert lines[0].startswith(f"{count} GPU attempts") and lines[2].endswith(f"a.py:{count - 1}")
        assert lines[-2].startswith("not listed")
        peaks.append(int(lines[-1]))
    assert peaks[1] < 1.25 * peaks[0]
