"""Causes, effects and fixes, from logs written by hand. The frameworks' tests check the logs of real programs."""

import json
import re

import pytest

from forcecpu import libraries
from forcecpu.accounting.diagnosis.causes import BUILD_ON_THE_DEFAULT
from forcecpu.cli import report
from forcecpu.libraries._default_device import OnPaddleDefault

LIBRARY = "/env/site-packages/library/model.py"
MIB = 1 << 20


def record(kind, api, line, nbytes=None, *, within=None, inside=(), device="gpu:0", framework="paddle"):
    """An attempt at `line` of main.py, or one that this line led to at the library's line `within`."""
    site = {"file": LIBRARY, "line": within} if within else {"file": "main.py", "line": line}
    what = {"kind": kind, "framework": framework, "api": api, "device": device, "bytes": nbytes, "inside": inside}
    return {"v": 1, "pid": 1, **what, **site, "caller_file": "main.py", "caller_line": line}


@pytest.fixture
def diagnose(run, capsys, monkeypatch):
    monkeypatch.chdir(run.folder)

    def diagnosis(*records, source=""):
        run.write("main.py", source)
        run.write("log", "".join(json.dumps(each) + "\n" for each in records))
        report.run(["log"])
        return [line.strip() for line in capsys.readouterr().out.split("\n\n")[1].splitlines()]

    return diagnosis


def headlines(lines):
    return [line for line in lines if re.match(r"\d+\. ", line)]


def test_a_setter_comes_before_the_allocations_that_followed_it(diagnose):
    assert diagnose(
        record("device", "paddle.set_device", 1),
        record("allocation", "paddle.ones", 2, MIB),
        record("allocation", "paddle.nn.Linear", 3, 2 * MIB),
        source="paddle.set_device('gpu:0')",
    ) == [
        "1. paddle.set_device made gpu:0 the default device: 3 attempts, 3.0 MiB",
        "at main.py:1",
        "| paddle.set_device('gpu:0')",
        """fix: use "cpu" there, or a device that the program's own flag chooses""",
        "led to 2.0 MiB at main.py:3",
        "led to 1.0 MiB at main.py:2",
    ]


def test_a_line_that_names_the_gpu_itself_is_no_effect_of_the_default(diagnose):
    lines = diagnose(
        record("device", "paddle.set_device", 1),
        record("allocation", "paddle.to_tensor", 2, MIB),
        record("allocation", "paddle.Tensor.cuda", 3, 2 * MIB),
        source="setup()\npaddle.to_tensor(x, place='gpu:0')\ny.cuda()",
    )
    assert [line.split()[1] for line in headlines(lines)] == [
        "paddle.Tensor.cuda",
        "paddle.to_tensor",
        "paddle.set_device",
    ]


def test_a_default_is_named_after_the_constructor_that_took_it(diagnose):
    lines = diagnose(
        record("constructor", "library.Model", 4),
        record("default", "paddle.nn.Conv2D", 4, within=10, inside=["library.Model"]),
        record("allocation", "paddle.nn.Conv2D", 4, MIB, within=10, inside=["library.Model"]),
        record("allocation", "paddle.to_tensor", 5, MIB, within=20),
    )
    assert lines == [
        "1. library.Model took Paddle's default device, the GPU: 4 attempts, 2.0 MiB",
        "at main.py:4",
        'fix: call paddle.set_device("cpu") before that line',
        "led to 1.0 MiB at main.py:5",
    ]


def test_a_constructor_that_builds_on_the_default_has_that_fix_on_a_cpu_build_too(diagnose):
    lines = diagnose(record("constructor", "ppdet.engine.Trainer", 4, device="gpu"))
    assert lines[-1] == 'fix: call paddle.set_device("cpu") before that line'


def test_after_a_setter_such_a_constructor_is_only_an_effect(diagnose):
    lines = diagnose(record("device", "paddle.set_device", 1), record("constructor", "ppdet.engine.Trainer", 4))
    assert headlines(lines) == ["1. paddle.set_device made gpu:0 the default device: 2 attempts"]


def test_the_diagnosis_knows_which_rules_build_on_the_default():
    rules = [rule for library in libraries.catalogue().values() for rule in library.RULES]
    known = {rule.name for rule in rules if BUILD_ON_THE_DEFAULT.fullmatch(rule.name)}
    assert known == {rule.name for rule in rules if isinstance(rule, OnPaddleDefault)} != set()


def test_a_constructor_has_the_total_of_what_ran_inside_it(diagnose):
    torch = {"framework": "torch", "device": "cuda"}
    assert diagnose(
        record("constructor", "Detector", 9, **torch),
        record("allocation", "torch.nn.Module.cuda", 3, MIB, inside=["Detector"], **torch),
        record("allocation", "torch.zeros", 9, MIB, within=7, inside=["Detector", "Head"], **torch),
    ) == [
        "1. Detector was set to run on cuda: 3 attempts, 2.0 MiB",
        "at main.py:9",
        'fix: pass it the CPU, as in use_gpu=False or device="cpu", and see that the lines below obey it',
        "led to 1.0 MiB at main.py:3",
    ]


def test_a_librarys_transfers_are_one_cause_at_the_users_line(diagnose):
    torch = {"framework": "torch", "device": "cuda"}
    assert diagnose(
        record("allocation", "torch.Tensor.to", 1, MIB, within=7, **torch),
        record("allocation", "torch.Tensor.to", 1, MIB, within=8, **torch),
        record("allocation", "torch.arange", 2, MIB, within=30, framework="torch", device="cuda:0"),
        source="batch = tokenizer(text).to('cuda')\nmodel(**batch)",
    ) == [
        "1. torch.Tensor.to puts data on cuda: 3 attempts, 3.0 MiB",
        "at library/model.py:7, reached from main.py:1",
        "| batch = tokenizer(text).to('cuda')",
        """fix: use "cpu" there, or a device that the program's own flag chooses""",
        "led to 1.0 MiB at main.py:2",
    ]


def test_a_log_without_callers_gets_a_fix_that_needs_none(diagnose):
    released = [record(kind, "paddle.nn.Linear", 1, 8, within=7) for kind in ("default", "allocation")]
    lines = diagnose(*({name: each[name] for name in each if not name.startswith("caller")} for each in released))
    assert lines[1:] == [f"at {LIBRARY}:7", 'fix: call paddle.set_device("cpu") at the start of the program']


def test_a_cause_outlasts_the_call_sites_that_are_dropped(diagnose, monkeypatch):
    monkeypatch.setattr(report, "MOST_SITES", 10)
    effects = (record("allocation", "paddle.ones", line, 8) for line in range(2, 100))
    (headline,) = headlines(diagnose(record("device", "paddle.set_device", 1), *effects))
    assert headline.startswith("1. paddle.set_device ")
