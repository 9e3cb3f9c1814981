"""The cases: small programs written for a GPU, each of which asserts its own right values."""

import runpy
import sys
from pathlib import Path

from tests.cases.test_fresh import FRESH
from tests.harness.suites import SUITES

FOLDER = Path(__file__).parent
NOT_FOR_PADDLE_2 = {
    "paddle_cuda_namespace": "there is no paddle.cuda",
    "paddle_factories_device_keyword": "factories take no device=",
    "paddle_inference_tensorrt": "models are not exported as .json",
    "paddle_inference_use_gpu": "models are not exported as .json",
    "paddle_inference_xpu": "models are not exported as .json",
    "paddle_unharmed_jit_save": "models are not exported as .json",
    "paddle_tensor_to": "Tensor.to changes the tensor itself, on a real GPU too",
}


def pytest_generate_tests(metafunc):
    suite = SUITES[metafunc.config.getoption("suite")]
    # On the GPU builds, test_fresh.py has some of the cases.
    left_out = {"paddle-gpu": [*NOT_FOR_PADDLE_2, *FRESH.split()], "torch-gpu": FRESH.split()}.get(suite.venv, ())
    cases = [case for case in sorted(FOLDER.glob(f"{suite.framework}_*.py")) if case.stem not in left_out]
    metafunc.parametrize("case", cases, ids=lambda case: case.stem)


def test_a_case(case, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(case)])
    try:
        runpy.run_path(str(case), run_name="__main__")
    except SystemExit as ending:
        assert not ending.code
