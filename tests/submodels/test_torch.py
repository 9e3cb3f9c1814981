"""--only and --mode fallback for torch, with values, on the fake GPU that computes."""

import pytest

from tests.submodels.programs.checks import names_in, only

pytestmark = [pytest.mark.gpu_build, pytest.mark.xdist_group("torch_submodels")]

FALLBACK = names_in("torch_fallback")
MOVING = [name for name in FALLBACK if not name.startswith(("refusal", "unharmed"))]


@pytest.fixture(scope="module")
def selective(checks):
    return checks("torch_only", options=only("Detector", "Call", "Owner", "build"))


@pytest.fixture(scope="module")
def fallback(checks):
    return checks("torch_fallback", options=["--mode", "fallback"])


@pytest.mark.parametrize("name", names_in("torch_only"))
def test_only(selective, name):
    assert selective[name]["status"] == 0, selective[name]["stderr"]


def test_the_log_tells_the_sub_model_from_the_rest_and_stderr_has_one_line(selective):
    result = selective["a_part_that_fills_the_gpu_runs_beside_the_rest"]
    assert result["ours"] == ["forcecpu: __main__.Detector runs on the CPU"]
    allocations = [record for record in result["records"] if record["kind"] == "allocation"]
    kept = [record for record in allocations if record["action"] == "redirected"]
    assert {tuple(record["inside"]) for record in kept} == {("__main__.Detector",)}
    assert max(record["bytes"] for record in kept) >= 32 * 2**20
    assert {record["action"] for record in allocations if not record["inside"]} == {"allowed"}


@pytest.mark.parametrize("name", FALLBACK)
def test_fallback(fallback, name):
    ours = fallback[name]["ours"]
    assert fallback[name]["status"] == 0, fallback[name]["stderr"]
    if name in MOVING:
        (line,) = ours
        assert "torch_fallback.py:" in line and "the GPU ran out of memory while" in line
    elif name.startswith("refusal"):
        assert ours[-1].endswith("--only __main__.Hungry runs it there from the start")
    else:
        assert ours == []


def test_without_forcecpu_those_models_fill_the_gpu(checks):
    results = checks("torch_fallback", *MOVING)
    assert ["CUDA out of memory" in results[name]["stderr"] for name in MOVING] == [True] * 4
