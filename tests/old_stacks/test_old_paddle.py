"""Paddle 2.2.2's GPU build on Python 3.8, beside the fake driver. scripts/versions.py runs the other old releases."""

import json
import math
from pathlib import Path

import pytest

from tests.old_stacks import forks

FOLDER = Path(__file__).parent
# The build has CUDA's runtime inside it, so only the driver can be faked.
OLD = {"venv": "old-paddle", "gpu": True, "env": {"FAKE_GPU_DRIVER_ONLY": 1}}
BLIND = {**OLD, "env": {**OLD["env"], "CUDA_VISIBLE_DEVICES": ""}}
CANNOT_RUN = {
    "half precision raises an error": "amp_training_step half_arithmetic",
    "models are not exported as .json": "inference_tensorrt inference_use_gpu inference_xpu unharmed_jit_save",
    "it lacks the API": """cuda_namespace device_count_divisor device_cuda_memory factories_device_keyword
        streams_and_events tensor_to to_static_on_gpu""",
}
LEFT_OUT = {f"paddle_{name}" for names in CANNOT_RUN.values() for name in names.split()}
CASES = sorted([*FOLDER.glob("cases/paddle_*.py"), *FOLDER.parent.glob("cases/paddle_*.py")])
pytestmark = pytest.mark.gpu_build


@pytest.fixture(scope="module")
def run_case(tmp_path_factory):
    with forks.serving("paddle", OLD, tmp_path_factory.mktemp("server")) as run_case:
        yield run_case


@pytest.mark.parametrize("case", [case for case in CASES if case.stem not in LEFT_OUT], ids=lambda case: case.stem)
def test_a_case_leaves_the_gpu_untouched(run, run_case, case):
    outcome = run_case(run, case).ok()
    assert outcome.gpu_contacts == [] and "could not patch" not in outcome.stderr


def test_faster_rcnn_predicts_as_on_a_cpu_and_its_trainer_is_named(run):
    def boxes():
        return json.loads((run.folder / "boxes.json").read_text())

    program = FOLDER / "programs" / "faster_rcnn.py"
    assert run.bare(program, **OLD).gpu_contacts
    run.bare(program, **BLIND).ok()
    expected = boxes()
    outcome = run(program, **OLD).ok()
    assert outcome.gpu_contacts == [] and "could not patch" not in outcome.stderr
    assert len(expected) == 3 and all(map(math.isfinite, expected[0])) and boxes() == expected
    [trainer] = outcome.of_kind("constructor")
    assert (trainer["api"], trainer["file"]) == ("ppdet.engine.Trainer", str(program))
    # ResNet-18 alone has 11 million weights.
    assert sum(record["bytes"] for record in outcome.of_kind("allocation")) > 44e6


def test_the_usual_way_to_hide_a_gpu_crashes_it(run):
    """The control for `paddle_cpu_program_unharmed`."""
    hidden = {**OLD, "env": {**OLD["env"], "CUDA_VISIBLE_DEVICES": -1}}
    assert "CUDA error(100)" in run.bare(FOLDER / "cases" / "paddle_cpu_program_unharmed.py", **hidden).stderr


def test_a_child_and_a_plain_import_are_protected_too(run):
    case = FOLDER / "cases" / "paddle_fluid_executor.py"
    program = f"import forcecpu, subprocess, sys\nsubprocess.run([sys.executable, {str(case)!r}], check=True)\n"
    assert run.bare(program + case.read_text(), **OLD).ok().gpu_contacts == []


def test_strict_mode_names_the_line(run):
    outcome = run("import paddle.fluid as fluid\nfluid.CUDAPlace(0)", options=["--mode", "strict"], **OLD)
    assert outcome.status and "GpuAttemptError" in outcome.stderr and "program.py:2" in outcome.stderr


def test_the_doctor_names_what_it_lacks(run):
    outcome = run.python("-m", "forcecpu", "--doctor", **OLD).ok()
    assert "2.2.2" in outcome.stdout and "half precision" in outcome.stdout
