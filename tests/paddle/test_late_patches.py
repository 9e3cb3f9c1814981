"""The patches that wait for the first request: interrupted, forked in, pickled, and ended."""

import paddle
import pytest

import forcecpu
from tests.harness import late_patches
from tests.paddle.helpers import close, is_on_gpu, on_host


def request():
    on_host([1.0]).cuda().astype("float16")


def check():
    request()
    host = on_host([1.0, 2.0])
    assert is_on_gpu(host.cuda() * 2) and not is_on_gpu(host * 2)
    close(host.cuda().astype("float16").exp().log(), [1, 2], 1e-2)


def test_an_interrupted_first_request_is_finished_by_the_next():
    late_patches.check_interruptions("paddle", request, check)


def test_a_child_forked_during_the_first_request_makes_its_own():
    late_patches.check_forks("paddle", request, check)


def test_no_patched_name_pickles_as_forcecpus():
    check()
    values = late_patches.patched_and_picklable("paddle")
    assert len(values) > 100 and late_patches.faults_in_pickles(values) == []


def test_no_object_that_a_program_is_given_pickles_as_forcecpus():
    paddle.set_device("gpu")
    model = paddle.nn.Linear(2, 2)
    values = {"array": model.weight.numpy(), "device": getattr(model.weight, "device", None)}
    values["method"] = paddle.nn.ReLU().to
    assert late_patches.faults_in_pickles(values) == []


def test_what_was_learnt_ends_with_the_activation():
    paddle.set_flags({"FLAGS_made_up_cuda_switch": 1})
    paddle.device.set_stream(stream := paddle.device.Stream(paddle.CUDAPlace(0)))
    assert paddle.get_flags("FLAGS_made_up_cuda_switch") and paddle.device.current_stream() is stream
    forcecpu.disable()
    forcecpu.enable()
    assert paddle.device.current_stream() is not stream
    with pytest.raises(ValueError):
        paddle.get_flags("FLAGS_made_up_cuda_switch")


def test_tensors_keep_their_placement_and_precision_from_one_activation_to_the_next():
    host = on_host([1.0, 2.0])
    x = host.cuda().astype("float16")
    forcecpu.disable()
    forcecpu.enable()
    assert is_on_gpu(x.exp()) and not is_on_gpu(host.exp())
