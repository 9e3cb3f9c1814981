"""Jobs for two GPUs run as two ranks on gloo, on the loopback interface, with one log."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu_build

JOB = Path(__file__).with_name("programs") / "two_ranks.py"
LAUNCH = ("-m", "paddle.distributed.launch")


@pytest.mark.parametrize(
    ("venv", "command", "variables"),
    [
        pytest.param("cpu", (*LAUNCH, "--gpus", "0,1", JOB), {}, id="launch, 3.3"),
        pytest.param("paddle-gpu", (*LAUNCH, "--gpus", "0,1", JOB), {}, id="launch, 2.6"),
        pytest.param("cpu", (*LAUNCH, JOB), {"CUDA_VISIBLE_DEVICES": "2,3"}, id="launch on the visible GPUs"),
        pytest.param(
            "paddle-gpu", ("-m", "paddle.distributed.fleet.launch", "--gpus", "0,1", JOB), {}, id="old launcher"
        ),
        pytest.param("paddle-gpu", (JOB,), {}, id="spawn"),
    ],
)
def test_two_ranks_get_the_numbers_of_the_whole_batch(run, venv, command, variables):
    log = run.folder / "log.jsonl"
    outcome = run.python("-m", "forcecpu", "--log", log, *command, venv=venv, gpu=True, env=variables, log=log).ok()

    assert sorted(path.name for path in run.folder.glob("finished*")) == ["finished0", "finished1"]
    assert not outcome.gpu_contacts
    loads = [record for record in outcome.of_kind("allocation") if record["api"] == "paddle.load"]
    assert len({record["pid"] for record in loads}) == 2
    assert {record["device"] for record in loads} == {"gpu:0", "gpu:1"}
