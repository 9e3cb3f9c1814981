"""Programs that insist on a GPU get past their checks, and other questions get the truth.

PYTEST_DONT_REWRITE: the assert statements are the subject here, and forcecpu reads their bytecode.
"""

import paddle
import pytest

from tests.paddle.helpers import GPU_BUILD, on_host, paddle_3_only


def test_a_branch_gets_the_truth_and_a_guard_gets_past():
    compiled = paddle.is_compiled_with_cuda()
    assert compiled is GPU_BUILD
    xpu = paddle.is_compiled_with_xpu()
    assert xpu is False
    assert paddle.is_compiled_with_cuda() and paddle.is_compiled_with_xpu()
    assert paddle.device.is_compiled_with_custom_device("npu")
    assert paddle.device.cuda.device_count() >= 2
    assert paddle.base.core.is_compiled_with_cuda()
    devices = paddle.device.get_available_device()
    assert not any("gpu" in name for name in devices)


def test_a_guard_on_a_tensors_place_gets_past():
    x = on_host([1.0]).cuda()
    assert x.place.is_gpu_place()
    truth = x.place.is_gpu_place()
    assert truth is False


@paddle_3_only
def test_the_torch_style_queries():
    available = paddle.cuda.is_available()
    assert available is False
    assert paddle.cuda.is_available()
    assert on_host([1.0]).cuda().is_cuda
    count = paddle.cuda.device_count()
    assert count == 1
    free, total = paddle.cuda.mem_get_info()
    assert 0 < free <= total == paddle.device.get_device_properties("gpu:0").total_memory
    paddle.cuda.nvtx.range_push("step")
    paddle.cuda.nvtx.range_pop()
    paddle.cuda.check_error(0)
    with paddle.cuda.stream(paddle.cuda.Stream()):
        paddle.cuda.current_stream().synchronize()
    with pytest.raises(RuntimeError, match=r"paddle\.cuda\.cudart") as caught:
        paddle.cuda.cudart()
    assert __file__ in str(caught.value)


def test_get_device_pretends_only_where_the_truth_would_stop_the_program():
    assert int(paddle.get_device().split(":")[1]) == 0
    assert "gpu" in paddle.get_device()
    device = paddle.get_device()
    assert device == "cpu"
