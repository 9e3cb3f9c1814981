import re

import pytest

pytestmark = pytest.mark.usefixtures("probe")

SUITE = """
import pytest
from probe import upload

def swallow():
    try: upload()
    except RuntimeError: pass

@pytest.fixture
def tidy():
    yield
    swallow()

def test_uploads(capfd):
    assert upload() and capfd.readouterr().err == ""
def test_swallows(): swallow()
def test_skips():
    swallow()
    pytest.skip("no GPU")
def test_innocent(): pass
def test_fixture(tidy): pass
"""


def run_pytest(run, *arguments, **how):
    plugins = ["-p", "no:cacheprovider", "-p", "no:hypothesispytest", "-W", "error"]
    return run.python("-m", "pytest", *plugins, "-rA", *arguments, **how)


def verdicts(outcome):
    return sorted(re.findall(r"^(PASSED|FAILED|ERROR) \S+::test_(\w+)", outcome.stdout, re.MULTILINE))


@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["one process", "xdist"])
def test_strict_fails_exactly_the_tests_that_reach_for_the_gpu(run, workers):
    run.write("test_suite.py", SUITE)
    outcome = run_pytest(run, "--forcecpu=strict", *workers)
    failed = [("FAILED", name) for name in ("skips", "swallows", "uploads")]
    assert verdicts(outcome) == [("ERROR", "fixture"), *failed, ("PASSED", "fixture"), ("PASSED", "innocent")]
    assert outcome.status == 1 and "test_suite.py:5" in outcome.stdout


def test_it_is_on_before_conftest_and_a_path_after_it_is_a_path(run):
    run.write("suite/test_suite.py", SUITE)
    run.write("suite/conftest.py", "import probe; assert not probe.sees_gpu()")
    run.write("test_elsewhere.py", "assert False")
    outcome = run_pytest(run, "--forcecpu", "suite", gpu=True).ok()
    assert "4 passed, 1 skipped" in outcome.stdout and "forcecpu: redirect" in outcome.stdout
    assert "4 GPU attempts redirected" in outcome.stderr
    assert run_pytest(run, "suite", gpu=True).status != 0


def test_strict_sees_an_error_swallowed_at_import(run):
    run.write("test_suite.py", SUITE + "swallow()")
    outcome = run_pytest(run, "--forcecpu", "strict")
    assert outcome.status == 2 and "raised and caught" in outcome.stdout


def test_not_asked_for_it_does_nothing(run):
    run.write(
        "test_it.py",
        "import os, sys\ndef test(): assert 'forcecpu' not in sys.modules and 'FORCECPU' not in os.environ",
    )
    assert "forcecpu: " not in run_pytest(run).ok().stdout


def test_the_variable_raises_no_warning(run):
    run.write("test_it.py", "import probe\ndef test(): assert probe.upload()")
    run_pytest(run, env={"FORCECPU": 1}).ok()


def test_pytest_does_not_rewrite_the_package(run):
    run.write("test_it.py", "import forcecpu\ndef test(): assert '@pytest_ar' not in vars(forcecpu.activation)")
    run_pytest(run, "--forcecpu").ok()


def test_an_unknown_mode_is_a_usage_error(run):
    outcome = run_pytest(run, "--forcecpu=fast")
    assert outcome.status == 4 and "'fast'" in outcome.stderr


@pytest.mark.framework
def test_a_gpu_projects_tests_pass(run):
    run.write("test_it.py", "import torch\ndef test(): assert torch.ones(2).cuda().sum().item() == 2")
    assert "1 passed" in run.python("-m", "pytest", "--forcecpu").ok().stdout


def test_the_settings_that_were_in_force_come_back_after_the_run(run):
    run.write("test_it.py", "import probe\ndef test(): assert probe.settings()['FORCECPU'] == 'strict'")
    program = "import probe, pytest; print(int(pytest.main(['--forcecpu=strict'])), probe.settings()['FORCECPU'])"
    assert run(program).ok().stdout.endswith("0 redirect\n")
