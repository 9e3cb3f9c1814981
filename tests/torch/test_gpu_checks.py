"""Programs that insist on a GPU get past their checks, and other questions get the truth.

PYTEST_DONT_REWRITE: the assert statements are the subject here, and forcecpu reads their bytecode.
"""

import collections
import contextlib
import io
import json
import logging
import pprint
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


def test_a_device_is_shown_as_the_cpu():
    x, shown = on_gpu(), io.StringIO()
    log = logging.Logger("shown")
    log.addHandler(logging.StreamHandler(shown))
    with contextlib.redirect_stdout(shown):
        print(x.device, x.device.type, x.is_cuda, x.type(), [x.device], x.device == torch.device("cpu"))
        print(f"{x.device} {x.device!r}", "on %s" % x.device, "on {}".format(x.device))  # noqa: UP031, UP032
        print(json.dumps({"device": str(x.device)}), {t.device.type for t in (x, x)})
        pprint.pprint({"device": x.device})
    log.warning("on %s", x.device)
    log.warning(f"on {x.device.type}")
    assert shown.getvalue().count("cpu") == 12 and "cuda" not in shown.getvalue()
    assert " False torch.FloatTensor [device(type='cpu')] True" in shown.getvalue()


def test_a_program_may_assert_that_a_tensor_is_on_the_cpu():
    net, cpu, case = torch.nn.Linear(1, 1).cuda(), torch.device("cpu"), unittest.TestCase()
    x = net.weight
    assert x.device == cpu and x.device.type == cpu.type and x.device in (cpu,) and x.device != torch.device("cuda:0")
    assert (x.device, x.dtype) == (cpu, torch.float32)
    assert all(p.device.type == "cpu" for p in net.parameters())
    assert all(p.device == cpu for p in net.parameters())
    assert {str(p.device) for p in net.parameters()} == {"cpu"}
    assert isinstance(x, torch.FloatTensor) and x.type() == "torch.FloatTensor" and x.is_cpu
    case.assertEqual(x.device, cpu)
    case.assertEqual(x.device.type, "cpu")
    case.assertNotIn("cuda", str(x.device))


def test_comparisons_and_keys_tell_the_gpu_from_the_host():
    x, host, target = on_gpu(), torch.ones(2), torch.device("cuda:0")
    if x.device == host.device:
        total = torch.add(x, 1)
    else:
        total = torch.sub(x, 1)
    if x.device != target:
        total = torch.mul(total, 0)
    else:
        total = torch.exp(total)
    assert total.tolist() == [1, 1]
    by_name = collections.Counter(str(t.device) for t in (x, x, host))
    by_type = {t.device.type: t for t in (x, host)}
    assert by_name == {"cuda:0": 2, "cpu": 1} and list(by_type) == ["cuda", "cpu"]
    assert [host.device, x.device].index(target) == 1
    assert host.type(x.type()).get_device() == 0


def test_every_spelling_finds_the_cpu_version_and_one_arm_runs():
    x = on_gpu()
    questions = (
        *("x.is_cuda", "not x.is_cpu", "x.device.type == 'cuda'", "x.device.type != 'cpu'", "'cuda' in str(x.device)"),
        *("x.device != torch.device('cpu')", "isinstance(x, torch.cuda.FloatTensor)", "'cuda' in x.type()"),
        *("torch.cuda.is_available() and x.is_cuda", "x.is_cuda and torch.cuda.is_available()"),
    )
    for question in questions:
        for other in ("else", f"elif not ({question})"):
            scope = {"torch": torch, "x": x}
            exec(f"def run(x):\n if {question}:\n  return absent.run(x)\n {other}:\n  return x.neg()", scope)
            assert scope["run"](x).tolist() == [-1, -1], (question, other)


def test_a_check_on_the_chosen_device_passes():
    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    if device.type != "cuda":
        raise RuntimeError("no GPU")
    assert device.index == 0


def test_a_choice_of_placement_agrees_with_an_earlier_request():
    on_gpu()
    if torch.cuda.is_available():
        made = torch.cuda.FloatTensor(2)
    else:
        made = torch.FloatTensor(2)
    if torch.cuda.device_count() > 0:
        torch.cuda.synchronize()
        net = torch.nn.Linear(1, 1).cuda()
    else:
        net = torch.nn.Linear(1, 1)
    assert (made.get_device(), net.weight.get_device()) == (0, 0)
