"""The README's example has the fault that it claims to have, and forcecpu cures it."""

import re

import pytest

from tests.harness.runner import ROOT

pytestmark = pytest.mark.framework

EXAMPLE = ROOT / "examples" / "embedded_detector.py"


def test_bare_it_fails_on_the_cpu_build(run):
    outcome = run.bare(EXAMPLE, "--use_gpu=False")
    assert outcome.status == 1
    assert "not compiled with CUDA" in outcome.stderr


@pytest.mark.gpu_build
def test_bare_it_touches_the_gpu_on_the_gpu_build(run):
    assert run.bare(EXAMPLE, "--use_gpu=False", venv="paddle-gpu", gpu=True).gpu_uses


@pytest.mark.parametrize("venv", ["cpu", pytest.param("paddle-gpu", marks=pytest.mark.gpu_build)])
def test_it_runs_under_forcecpu(run, venv):
    outcome = run(EXAMPLE, "--use_gpu=False", venv=venv, gpu=True).ok()
    assert outcome.stdout == "scores: [0.5, 0.5, 0.5]\n"
    assert outcome.gpu_contacts == []
    assert [record["bytes"] for record in outcome.of_kind("allocation")] == [4096 * 1024 * 4, 1024 * 4, 8 * 4096 * 4]
    shown = re.search(r"^forcecpu: 1\. .*?(?=^```)", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)[0]
    assert outcome.stderr.replace(f"{ROOT}/", "").endswith(shown), "the README's diagnosis is not the real one"
