"""--only and --mode fallback for Paddle, with values, on the fake GPU that computes."""

import pytest

from tests.submodels.programs.checks import names_in, only

pytestmark = [pytest.mark.gpu_build, pytest.mark.xdist_group("paddle_submodels")]

NAMES = names_in("paddle_parts")
MOVING = [name for name in NAMES if name.startswith("fallback")]


@pytest.fixture(scope="module")
def results(checks):
    return checks("paddle_parts", options=["--mode", "fallback", *only("Detector", "Call", "Owner")])


@pytest.mark.parametrize("name", NAMES)
def test_a_check(results, name):
    stderr = results[name]["stderr"]
    assert results[name]["status"] == 0, stderr
    assert stderr.count("runs on the CPU from now on") == (name in MOVING)
    assert stderr.count("--only __main__.Hungry runs it there") == 2 * name.startswith("refusal")


def test_the_log_has_the_weights_that_the_sub_model_would_have_put_on_the_gpu(results):
    records = results["only_a_part_that_fills_the_gpu_runs_beside_the_rest"]["records"]
    kept = [record for record in records if record["action"] == "redirected" and record["kind"] == "allocation"]
    assert {tuple(record["inside"]) for record in kept} == {("__main__.Detector",)}
    assert sum(record["bytes"] for record in kept) >= 72 * 2**20


def test_without_forcecpu_those_models_fill_the_gpu(checks):
    names = [*MOVING, "only_a_part_that_fills_the_gpu_runs_beside_the_rest"]
    results = checks("paddle_parts", *names)
    assert [name for name in names if "Out of memory error on GPU" not in results[name]["stderr"]] == []
