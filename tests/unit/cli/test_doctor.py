import os
import re
import shutil

import pytest

from tests.harness.installing import empty_environment, lend, lend_our_dependencies
from tests.harness.runner import ROOT


def findings(outcome):
    """{subject: status}, from the first line about each."""
    return dict(
        reversed([(subject, status) for status, subject in re.findall(r"^(ok|note|FAIL) +(\w+)", outcome.stdout, re.M)])
    )


def about_the_driver(outcome):
    return re.findall(r"^(ok|note|FAIL) .*NVIDIA's driver", outcome.stdout, re.M)


@pytest.fixture
def sparse(run):
    """An environment without frameworks, to which forcecpu has been copied rather than installed."""
    interpreter, site = empty_environment(run.folder / "venv")
    lend("forcecpu", site)
    lend_our_dependencies(site)

    def doctor(*options, toggle=True, **how):
        for name in ("forcecpu.pth", "_forcecpu_gate.py") * toggle:
            (site / name).write_bytes((ROOT / "forcecpu" / "_startup" / name).read_bytes())
        return run.command(interpreter, "-m", "forcecpu", *options, "--doctor", **how)

    doctor.site = site
    return doctor


@pytest.mark.framework
def test_a_sound_environment_fits_one_screen_and_the_gpu_is_not_touched(run):
    outcome = run.command(
        run.interpreter().with_name("forcecpu"), "--doctor", gpu=True, env={"FAKE_GPU_DRIVER_ONLY": 1}
    ).ok()
    assert {findings(outcome)[subject] for subject in ("toggle", "children", "torch", "paddle")} == {"ok"}
    assert about_the_driver(outcome) == ["ok"]
    assert re.search(r"torch +2\.13\S*, CPU build: \d\d+ patches", outcome.stdout)
    assert re.search(r"paddle +3\.3\S*, CPU build: \d\d+ patches", outcome.stdout)
    assert len(outcome.stdout.splitlines()) <= 24 and outcome.stderr == ""
    assert outcome.gpu_events and not outcome.gpu_contacts


def test_no_framework_is_no_fault_and_rules_are_listed_by_version(run, sparse):
    run.write(sparse.site / "paddledet-0.1.dist-info" / "METADATA", "Name: paddledet\nVersion: 0.1\n")
    outcome = sparse("--log", "log.jsonl").ok()
    assert (findings(outcome)["torch"], findings(outcome)["rules"]) == ("note", "note")
    assert re.search(r"paddledet 0\.1 \(\d+ rules, tested on 2\.3\.0, 2\.6", outcome.stdout)
    assert not (run.folder / "log.jsonl").exists()


def test_a_toggle_that_does_not_fire(sparse):
    outcome = sparse(toggle=False)
    assert (outcome.status, findings(outcome)["toggle"], findings(outcome)["children"]) == (1, "FAIL", "ok")
    assert "fix: forcecpu.pth" in outcome.stdout


@pytest.mark.parametrize("environ", [{"FORCECPU": "fast"}, {"FORCECPU_LOG": "no/log"}, {"FORCECPU_RULES": "none.toml"}])
def test_a_bad_variable(sparse, environ):
    outcome = sparse(env=environ)
    assert (outcome.status, findings(outcome)["settings"]) == (1, "FAIL")
    assert all(os.path.normpath(value) in outcome.stdout for value in environ.values())


def test_a_missing_dependency(sparse):
    shutil.rmtree(sparse.site / "wrapt")
    outcome = sparse()
    assert (outcome.status, findings(outcome)["children"]) == (1, "FAIL")
    assert "'wrapt'" in outcome.stdout


def test_a_framework_that_crashes_on_import(sparse):
    (sparse.site / "paddle.py").write_text("import os; os._exit(255)")
    outcome = sparse()
    assert (outcome.status, findings(outcome)["paddle"]) == (1, "FAIL")
    assert "exit status 255" in outcome.stdout


def test_a_gpu_that_something_else_uncovers(sparse):
    (sparse.site / "zz.pth").write_text(
        "import ctypes; ctypes.CDLL(None).unsetenv(b'CUDA_VISIBLE_DEVICES'); ctypes.CDLL('libcuda.so.1').cuInit(0)"
    )
    outcome = sparse(gpu=True)
    assert (outcome.status, about_the_driver(outcome)) == (1, ["FAIL"])
