"""What the forked tests of Paddle share."""

import sys

import numpy as np
import paddle
import pytest

import forcecpu

PADDLE_3 = not paddle.__version__.startswith("2.")
GPU_BUILD = paddle.version.cuda() not in (None, "False")

paddle_3_only = pytest.mark.skipif(not PADDLE_3, reason="Paddle 2.6 lacks this API")


def on_host(values, dtype="float32"):
    return paddle.to_tensor(values, dtype, place=paddle.CPUPlace())


def shares_memory(first, second):
    return first.data_ptr() == second.data_ptr()


def is_on_gpu(tensor):
    """As a program would find out: a download copies."""
    return not shares_memory(tensor, tensor.cpu())


def gpu_of(tensor):
    """The index of the GPU to which an upload is no copy, or None for a host tensor."""
    return next(index for index in range(8) if tensor.cuda(index) is tensor) if is_on_gpu(tensor) else None


def close(actual, expected, tolerance=1e-5):
    actual, expected = (x.astype("float32").numpy() if paddle.is_tensor(x) else np.array(x) for x in (actual, expected))
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def allocations():
    """(api, bytes) of each allocation logged so far."""
    return [(attempt.api, attempt.bytes) for attempt in forcecpu.attempts() if attempt.kind == "allocation"]


def this_line():
    return sys._getframe(1).f_lineno
