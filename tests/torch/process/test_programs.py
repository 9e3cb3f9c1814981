"""Whole programs, on the CPU build and on the CUDA build beside the fake GPU."""

import socket
from pathlib import Path

import pytest

pytestmark = pytest.mark.framework

FOLDER = Path(__file__).with_name("programs")
builds = pytest.mark.parametrize("venv", ["cpu", pytest.param("torch-gpu", marks=pytest.mark.gpu_build)])


@builds
def test_every_public_name_is_handled_or_has_a_reason(run, venv):
    assert run(FOLDER / "surface.py", venv=venv).ok().stdout == ""


def test_random_transfers_match_a_model_of_memory(run):
    assert run(FOLDER / "memory_model.py").ok().of_kind("allocation")


@builds
def test_two_ranks_under_torchrun_share_one_log(run, venv):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = run.folder / "ranks.jsonl"
    torchrun = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={port}"]
    command = ["-m", "forcecpu", "--log", log, *torchrun, "--local_addr=127.0.0.1", FOLDER / "ranks.py"]
    outcome = run.python(*command, venv=venv, gpu=True, log=log).ok()
    moves = [record for record in outcome.records if record["api"] == "torch.nn.Module.to"]
    assert sorted(record["device"] for record in moves) == ["cuda:0", "cuda:1"]
    assert len({record["pid"] for record in moves}) == 2 and outcome.gpu_contacts == []
