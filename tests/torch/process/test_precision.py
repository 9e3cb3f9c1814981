"""Half precision and autocast, against a control run and over torch's own operator samples."""

import json
import re
from pathlib import Path

import pytest

from tests.harness.runner import ROOT

pytestmark = pytest.mark.framework

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.gpu_build
def test_autocast_gives_the_dtypes_of_cudas_own(run):
    program = PROGRAMS / "autocast_dtypes.py"
    control = run.bare(program, "fake", venv="torch-gpu", gpu=True).ok()
    ours = run(program, venv="torch-gpu", gpu=True).ok()
    assert control.gpu_contacts and not ours.gpu_contacts
    assert json.loads(ours.stdout) == json.loads(control.stdout)


@pytest.mark.gpu_build
def test_torchvisions_operators_take_half(run):
    program = """
        import torch

        boxes = torch.tensor([[0, 0, 4, 4], [0, 0, 4, 5], [9, 9, 12, 12]], device="cuda").half()
        from torchvision import ops

        print(ops.nms(boxes, torch.tensor([0.5, 0.9, 0.1]).to(boxes), 0.5).tolist())
    """
    assert run(program, venv="torch-gpu").ok().stdout == "[1, 2]\n"


def test_a_portable_script_is_unchanged(run):
    program = PROGRAMS / "portable.py"
    ours = run(program, options=["--mode", "strict"]).ok()
    assert ours.stdout.startswith("torch.float32 False False\n2 ")
    assert run(program).ok().stdout == ours.stdout == run.bare(program).ok().stdout


def test_operators_that_only_cuda_has_in_some_dtype(run):
    outcome = run(ROOT / "scripts" / "op_sweep.py", "--gaps", "--samples", "3", "--backward").ok()
    passed = dict(re.findall(r"torch\.(\w+): (\d+) of \2 ", outcome.stdout))
    assert int(passed["float16"]) >= 23 and int(passed["complex32"]) >= 40


def test_a_sample_of_all_operators(run):
    sweep = ROOT / "scripts" / "op_sweep.py"
    outcome = run(sweep, "float32", "float16", "--samples", "2").ok()
    passed = dict(re.findall(r"torch\.(\w+): (\d+) of \2 ", outcome.stdout))
    assert int(passed["float32"]) >= 669 and int(passed["float16"]) >= 565
