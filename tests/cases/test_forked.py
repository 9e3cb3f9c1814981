"""The cases on the CPU builds: small programs written for a GPU, each of which asserts its own right values."""

import runpy
import sys
from pathlib import Path

from tests.harness.suites import SUITES

FOLDER = Path(__file__).parent


def pytest_generate_tests(metafunc):
    framework = SUITES[metafunc.config.getoption("suite")].framework
    metafunc.parametrize("case", sorted(FOLDER.glob(f"{framework}_*.py")), ids=lambda case: case.stem)


def test_on_the_cpu_build(case, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(case)])
    try:
        runpy.run_path(str(case), run_name="__main__")
    except SystemExit as ending:
        assert not ending.code
