"""The forking plugin reports each way in which a test can fail, and keeps tests apart."""

import re

import pytest

from tests.harness.runner import ROOT

# A suite of its own, which warms a standard module and so needs no framework.
CONFTEST = """
    import pytest
    from pathlib import Path
    from tests.harness import suites

    suites.TESTS = Path(__file__).parent
    suites.SUITES["sample"] = suites.Suite("quick", "colorsys", ("test_sample.py",))
    suites.SUITES["missing"] = suites.Suite("quick", "no_such_framework", ("test_sample.py",))
    pytest_plugins = ["tests.harness.forking"]
"""
SAMPLE = """
    import colorsys, ctypes, os, signal, sys
    import pytest

    def test_changes_a_module():
        colorsys.changed = sys.modules["forcecpu"].is_enabled()
        assert colorsys.changed

    def test_starts_afresh():
        assert not hasattr(colorsys, "changed") and os.listdir() == []

    def test_asserts():
        assert [1, 2] == [1, 3]

    def test_skips():
        pytest.skip("its reason")

    def test_exits():
        os._exit(0)

    def test_is_killed():
        signal.raise_signal(signal.SIGKILL)

    def test_loses_a_patch():
        print("forcecpu: torch: could not patch something", file=sys.stderr)

    def test_sees_the_gpu():
        ctypes.CDLL(None).unsetenv(b"CUDA_VISIBLE_DEVICES")
        assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
"""


@pytest.fixture
def sample(run):
    run.write("conftest.py", CONFTEST)
    run.write("pytest.ini", "")
    run.write("test_sample.py", SAMPLE)
    environ = {"PYTHONPATH": ROOT, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    return lambda *options: run.python("-m", "pytest", "-rA", *options, gpu=True, env=environ)


@pytest.mark.parametrize("options", [[], ["--fresh"]], ids=["forked", "fresh"])
def test_each_outcome_is_reported(sample, options):
    outcome = sample("--suite=sample", *options)
    verdicts = {name: verdict for verdict, name in re.findall(r"^([A-Z]+) \S+::test_(\w+)", outcome.stdout, re.M)}
    assert verdicts == {
        **dict.fromkeys(["changes_a_module", "starts_afresh"], "PASSED"),
        **dict.fromkeys(["asserts", "exits", "is_killed", "loses_a_patch", "sees_the_gpu"], "FAILED"),
    }
    for text in ("At index 1 diff: 2 != 3", "its reason", "ended with -9", "it reached the fake GPU"):
        assert text in outcome.stdout
    assert outcome.status == 1


def test_a_missing_framework_fails_the_run(sample):
    outcome = sample("--suite=missing")
    assert outcome.status not in (0, 5) and "No module named 'no_such_framework'" in outcome.stdout + outcome.stderr
