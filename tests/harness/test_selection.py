"""scripts/test.py sends each test to the runs that it belongs to, and leaves none out."""

import sys
from pathlib import Path

import pytest

from scripts import environments
from scripts import test as script
from tests.harness import suites

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@pytest.fixture
def plan(monkeypatch):
    monkeypatch.chdir(environments.ROOT)

    def plan(*arguments):
        ours, targets, options = script.parse(list(arguments))
        runs = script.plan(ours, targets)
        return {
            name: [Path(target).relative_to(suites.TESTS).as_posix() for target in runs[name]] for name in runs
        }, options

    return plan


def test_the_full_run_has_every_suite_and_every_forked_file(plan):
    runs, _ = plan()
    assert list(runs) == [None, *suites.SUITES, "windows"]
    assert {suites.TESTS / file for name in suites.SUITES for file in runs[name]} == suites.forked_files()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--quick"], [None]),
        (["--heavy", "tests/libraries"], [None]),
        (["tests/unit/cli/test_report.py"], [None]),
        (["tests/torch"], [None, "torch-cpu", "torch-gpu"]),
        (["tests/cases/test_forked.py", "-k", "tests/torch"], ["torch-cpu", "torch-gpu", "paddle-cpu", "paddle-gpu"]),
        (["--suite", "paddle-gpu", "tests/paddle"], ["paddle-gpu"]),
        (["tests/windows/test_exit.py"], ["windows"]),
        (["tests/misspelt.py"], [None]),
    ],
)
def test_only_the_runs_that_are_needed_start(plan, arguments, expected):
    assert list(plan(*arguments)[0]) == expected


def test_a_test_id_and_pytests_options_are_passed_on(plan):
    options = ["-x", "--deselect", "tests/torch", "--tb", "short"]
    runs = {"kernels": ["kernels/test_detection.py::test_one"]}
    assert plan(*options, "tests/kernels/test_detection.py::test_one") == (runs, options)


def test_plain_pytest_and_the_quick_run_have_the_same_tests_and_tools():
    project = tomllib.loads((environments.ROOT / "pyproject.toml").read_text())
    assert script.QUICK in project["tool"]["pytest"]["ini_options"]["addopts"]
    listed = (environments.REQUIREMENTS / "quick.txt").read_text().splitlines()
    assert {requirement for group in project["dependency-groups"].values() for requirement in group} <= set(listed)
