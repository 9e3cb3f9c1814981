"""The cases, each in a fresh process on a GPU build beside the fake GPU. test_forked.py runs them on the CPU builds."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
CASES = sorted([*FOLDER.glob("paddle_*.py"), *FOLDER.glob("torch_*.py")])
NOT_FOR_PADDLE_2 = {
    "paddle_cuda_namespace": "there is no paddle.cuda",
    "paddle_factories_device_keyword": "factories take no device=",
    "paddle_inference_tensorrt": "models are not exported as .json",
    "paddle_inference_use_gpu": "models are not exported as .json",
    "paddle_inference_xpu": "models are not exported as .json",
    "paddle_unharmed_jit_save": "models are not exported as .json",
    "paddle_tensor_to": "Tensor.to changes the tensor itself, on a real GPU too",
}


def name(case):
    return case.stem


@pytest.mark.parametrize("case", [case for case in CASES if case.stem not in NOT_FOR_PADDLE_2], ids=name)
@pytest.mark.gpu_build
def test_on_the_gpu_build_with_the_gpu_untouched(run, case):
    outcome = run(case, venv=f"{case.stem.partition('_')[0]}-gpu", gpu=True).ok()
    assert outcome.gpu_contacts == [] and "could not patch" not in outcome.stderr


@pytest.mark.parametrize("case", ["torch_cuda_tensor_forms", "paddle_tensor_cuda"])
@pytest.mark.gpu_build
def test_the_control_touches_the_gpu(run, case):
    outcome = run.bare(FOLDER / f"{case}.py", venv=f"{case.partition('_')[0]}-gpu", gpu=True)
    assert outcome.gpu_uses


def test_every_case_is_named_for_its_framework():
    assert [path.name for path in FOLDER.glob("*.py") if path not in CASES and not path.match("test_*")] == []
