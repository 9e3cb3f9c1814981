"""The frameworks read CUDA_VISIBLE_DEVICES from `os.environ` too, where it shows what the user gave."""

import pytest

pytestmark = pytest.mark.gpu_build

TORCH = """
    import os, torch
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
    available = torch.cuda.is_available()
    counts = torch.cuda.device_count(), torch.accelerator.device_count()
    print(available, torch.cuda._device_count_nvml())
    torch.empty(2, device="cuda")
"""
PADDLE = """
    import os, paddle
    from paddle.distributed.launch.context.device import Device
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
    print(Device.parse_device().count)
    paddle.to_tensor([1.0])
"""
GIVEN = {"CUDA_VISIBLE_DEVICES": "0", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


@pytest.mark.parametrize(
    ("venv", "program", "printed"),
    [("torch-gpu", TORCH, "False 0\n"), ("paddle-gpu", PADDLE, "1\n")],
    ids=["torch", "paddle"],
)
def test_a_framework_neither_sees_nor_touches_the_gpu(run, venv, program, printed):
    assert run.bare(program, venv=venv, gpu=True, env=GIVEN).gpu_uses
    outcome = run(program, venv=venv, gpu=True, env=GIVEN).ok()
    assert (outcome.stdout, outcome.gpu_contacts) == (printed, [])
    assert not any("nvml" in event for event in outcome.gpu_events)
