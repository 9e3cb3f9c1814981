"""Runs the functions in checks/ on each build, and reports each as a test of its own."""

import ast
import functools
import json
from pathlib import Path

import pytest

from tests.support import Runner

pytestmark = pytest.mark.xdist_group("paddle_checks")

CHECKS = Path(__file__).parent / "checks"
MODULES = ("devices", "transfers", "precision", "runtime", "kernels", "predictors", "accuracy", "training")
CPU, GPU, LATE = "3.3 CPU build", "2.6 GPU build", "2.6 GPU build, switched on after the import"


def checks():
    for module in MODULES:
        for node in ast.parse((CHECKS / f"{module}.py").read_text()).body:
            if isinstance(node, ast.FunctionDef) and node.name.startswith("check_"):
                # The only decorator is paddle_3_only.
                for setup in (CPU,) if node.decorator_list else (CPU, GPU, LATE):
                    yield setup, f"{module}.{node.name}"


@pytest.fixture(scope="module")
def outcome_of(tmp_path_factory, fake_gpu_lib):
    @functools.cache
    def run_all(setup):
        run = Runner(tmp_path_factory.mktemp("checks"), fake_gpu_lib)
        results = run.folder / "results.json"
        command = (CHECKS, results, "--late") if setup == LATE else ("-m", "forcecpu", CHECKS, results)
        venv = "cpu" if setup == CPU else "paddle-gpu"
        outcome = run.python(*command, *MODULES, venv=venv, card=True).ok()
        return outcome, json.loads(results.read_text())

    return run_all


@pytest.mark.parametrize(("setup", "check"), list(checks()))
def test_check(outcome_of, setup, check):
    failure = outcome_of(setup)[1][check]
    assert failure is None, failure


@pytest.mark.parametrize("setup", [CPU, GPU, LATE])
def test_every_patch_applies(outcome_of, setup):
    assert "could not patch" not in outcome_of(setup)[0].stderr


def test_the_hidden_card_is_never_seen(outcome_of):
    outcome, _ = outcome_of(GPU)
    assert outcome.card_events and not outcome.card_contacts


def test_the_visible_card_is_never_used(outcome_of):
    outcome, _ = outcome_of(LATE)
    assert outcome.card_contacts and not outcome.card_uses
