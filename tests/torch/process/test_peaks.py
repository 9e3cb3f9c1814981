"""--memory's peak beside that of torch's own allocator, on the fake GPU that computes."""

import json
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("programs") / "peaks.py"


@pytest.mark.gpu_build
def test_the_peak_is_within_a_tenth_of_the_allocators(run):
    expected = json.loads(run.computing(PROGRAM).ok().stdout)
    assert len(expected) > 10 and min(expected.values()) > 2**19

    outcome = run(PROGRAM, "forks", options=["--memory"], venv="torch-gpu", gpu=True).ok()
    assert outcome.gpu_contacts == [] and "could not patch" not in outcome.stderr
    records = {
        name: [record for record in outcome.of_kind("memory") if record["pid"] == pid]
        for name, pid in json.loads(outcome.stdout).items()
    }
    assert {name: peak["bytes"] for name, (peak, *_) in records.items()} == pytest.approx(expected, rel=0.1)
    # The gradients and Adam's two moments.
    _, model = records["wide-training"]
    assert model["working"] == pytest.approx(3 * model["weights"], rel=0.02)
