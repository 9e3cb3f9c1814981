"""Programs that insist on a GPU get past their checks, and other questions get the truth.

PYTEST_DONT_REWRITE: the assert statements are the subject here, and forcecpu reads their bytecode.
"""

import unittest

import pytest
import torch
import torch.cuda.nccl

import forcecpu
from tests.torch.helpers import on_gpu


def test_only_guards_are_pretended_to():
    assert (torch.cuda.is_available(), torch.cuda.device_count()) == (False, 1)
    assert torch.cuda.is_available() and torch.cuda.device_count() >= 2
    x = torch.ones(1).cuda()
    assert x.is_cuda and (x * 2).is_cuda and x.device.type == "cuda"
    assert [x.is_cuda, x.device.type] == [False, "cpu"]


def test_pretend_overrides_the_guard_rule():
    forcecpu.enable(pretend="always")
    answers = [torch.cuda.is_available(), torch.ones(1).cuda().is_cuda, torch.ones(1).is_cuda]
    assert answers == [True, True, False]
    forcecpu.enable(pretend="never")
    with pytest.raises(AssertionError):
        assert torch.cuda.is_available()
    assert [torch.cuda.device_count()] == [0]


def test_a_branch_that_chooses_a_kernel_takes_the_cpu_path():
    x = on_gpu()
    if x.is_cuda:
        x = missing_kernel(x)  # noqa: F821
    else:
        x = torch.relu(x)
    flag = x.is_cuda
    assert flag is False and x.device.type == "cpu" and str(x.device) == "cpu" and x.device == torch.device("cpu")


def test_guards_on_a_device_pass():
    x, device = on_gpu(), torch.device("cuda:0")
    assert x.device == device
    assert x.device.type == device.type
    assert str(x.device) == "cuda:0"
    assert not x.is_cpu
    assert x.type() == "torch.cuda.FloatTensor"
    if x.device != device:
        raise RuntimeError("on another device")
    assert f"{x.device}".startswith("cuda")
    assert int(str(on_gpu(1).device).split(":")[1]) == 1
    torch._assert(x.is_cuda, "on the host")
    case = unittest.TestCase()
    case.assertEqual(x.device, device)
    case.assertEqual(x.device.type, device.type)
    case.assertTrue(x.is_cuda)


def test_a_program_with_no_cpu_branch_is_told_yes_from_then_on():
    assert not torch.cuda.is_available()
    if torch.cuda.is_available():
        batch = on_gpu()
    total = batch.sum()
    if torch.cuda.is_available():
        batch = on_gpu() * 10
    assert total + batch.sum() == 22


def test_guards_that_a_gpu_would_fail_still_fail():
    x, host = on_gpu(), torch.ones(1)
    with pytest.raises(AssertionError):
        assert x.device == torch.device("cuda:1")
    with pytest.raises(AssertionError):
        assert host.device == torch.device("cuda:0")


def test_version_guards_pass():
    assert torch.version.cuda is not None
    assert torch.backends.cudnn.version() >= 7000
    on_gpu()
    assert len(("CUDA " + torch.version.cuda).split(".")) == 2 and torch.cuda.nccl.version() >= (2, 10)


def test_a_program_on_the_gpu_can_use_every_attention_back_end():
    q = torch.randn(1, 2, 4, 8, device="cuda")
    parameters = torch.backends.cuda.SDPAParams(q, q, q, None, 0.0, False, False)
    questions = [getattr(torch.backends.cuda, f"can_use_{name}_attention") for name in ("flash", "efficient", "cudnn")]
    answers = [question(parameters) for question in questions]
    assert answers == [True] * 3
    assert torch.backends.cuda.can_use_efficient_attention(parameters)
