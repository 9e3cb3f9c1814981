import itertools

import pytest
import torch
from ops import fused_act_ext, upfirdn2d_ext
from torch.nn import functional

import forcecpu
from tests.kernels.helpers import close, randn, strided, with_gradients

NONE = torch.empty(0)


def test_the_activation_and_its_derivatives():
    for shape in ((5, 3), (2, 3, 4, 5), (0, 3, 2)):
        x, bias = randn(*shape), randn(3)

        def reference(x, bias=bias):
            return 1.5 * functional.leaky_relu((x.transpose(1, -1) + bias).transpose(1, -1), 0.2)

        expected, grad, (of_x,) = with_gradients(reference, x)
        output = fused_act_ext.fused_bias_act(strided(x), bias, NONE, 3, 0, 0.2, 1.5)
        close(output, expected)
        assert output.is_contiguous()
        close(fused_act_ext.fused_bias_act(grad, NONE, output, 3, 1, 0.2, 1.5), of_x)
        assert not fused_act_ext.fused_bias_act(grad, NONE, output, 3, 2, 0.2, 1.5).any()
        close(fused_act_ext.fused_bias_act(x.half(), NONE, NONE, 1, 0, 0.2, 2), 2 * x.half())


def filtered_by_loops(x, taps, up_x, up_y, down_x, down_y, left, right, top, bottom):
    """Each pixel adds a copy of the filter to the output."""
    (height, width), (tall, wide) = x.shape[1:3], taps.shape
    size = (height * up_y + top + bottom - tall + 1, width * up_x + left + right - wide + 1)
    output = x.new_zeros(len(x), *size, x.shape[3])
    for row, column, i, j in itertools.product(range(height), range(width), range(tall), range(wide)):
        to_row, to_column = row * up_y + top + i - (tall - 1), column * up_x + left + j - (wide - 1)
        if 0 <= to_row < size[0] and 0 <= to_column < size[1]:
            output[:, to_row, to_column] += x[:, row, column] * taps[i, j]
    return output[:, ::down_y, ::down_x]


def test_resampling_matches_loops():
    taps = randn(4, 3)
    for settings in ((1, 1, 1, 1, 2, 1, 2, 1), (2, 2, 1, 1, 2, 1, 2, 1), (2, 3, 3, 2, -1, 2, 3, -2)):
        for x in (randn(2, 5, 6, 3), randn(1, 5, 6, 1), randn(0, 5, 6, 1)):
            close(upfirdn2d_ext.upfirdn2d(strided(x), taps, *settings), filtered_by_loops(x, taps, *settings))
    assert upfirdn2d_ext.upfirdn2d(randn(1, 5, 6, 1).half(), taps.half(), *settings).dtype == torch.float16


def test_a_namesake_with_other_arguments_is_refused():
    # NVIDIA's StyleGAN has an upfirdn2d of its own, with another layout, a flip and a gain.
    with pytest.raises(
        forcecpu.UnsupportedOnCpuError, match=r"arguments are not those of the stand-in.*register_kernel"
    ):
        upfirdn2d_ext.upfirdn2d(randn(1, 1, 4, 4), randn(2, 2), 1, 1, 1, 1, 0, 0, 0, 0, False, 1.0)
