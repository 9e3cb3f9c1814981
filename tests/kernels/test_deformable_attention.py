import itertools

import MultiScaleDeformableAttention as kernels
import pytest
import torch

from tests.kernels.helpers import close, randn, with_gradients

SHAPES, STARTS = torch.tensor([[3, 4], [2, 1]]), torch.tensor([0, 12])


def inputs(queries=3, channels=5):
    """Some of the locations lie outside."""
    locations = 1.6 * torch.rand(2, queries, 2, 2, 3, 2, dtype=torch.float64) - 0.3
    return randn(2, 14, 2, channels), locations, randn(2, queries, 2, 2, 3)


def by_loops(value, locations, weights):
    """A pixel counts for less the farther it is from the point, and for nothing from one pixel away."""
    output = 0
    for level, (height, width) in enumerate(SHAPES.tolist()):
        x, y = (locations[:, :, :, level] * torch.tensor([width, height]) - 0.5).unbind(-1)
        for row, column in itertools.product(range(height), range(width)):
            share = ((1 - (y - row).abs()).relu() * (1 - (x - column).abs()).relu() * weights[:, :, :, level]).sum(-1)
            output = output + share[..., None] * value[:, None, STARTS[level] + row * width + column]
    return output.flatten(2)


def both_ways(grad, value, *sampling):
    arguments = (value, SHAPES, STARTS, *sampling)
    return kernels.ms_deform_attn_forward(*arguments, 64), tuple(kernels.ms_deform_attn_backward(*arguments, grad, 64))


def test_values_and_gradients_match_loops():
    # The second is more than one chunk.
    for tensors in (inputs(), inputs(700, 512)):
        expected, grad, grads = with_gradients(by_loops, *tensors)
        close(both_ways(grad, *tensors), (expected, grads))


def test_half_inputs_keep_their_dtype():
    tensors = [tensor.half() for tensor in inputs()]
    expected, grad, grads = with_gradients(by_loops, *(tensor.double() for tensor in tensors))
    close(both_ways(grad.half(), *tensors), (expected.half(), [one.half() for one in grads]), atol=0.02, rtol=0.02)


def test_locations_that_are_not_finite_read_nothing():
    value, locations, weights = inputs()
    for location in (torch.nan, torch.inf, -1e30):
        output, grads = both_ways(randn(2, 3, 10), value, locations.fill_(location), weights)
        assert not any(tensor.any() for tensor in (output, *grads))


def test_levels_that_do_not_fit_are_refused():
    value, *sampling = inputs()
    with pytest.raises(RuntimeError, match="level 1 ends past the last pixel"):
        kernels.ms_deform_attn_forward(value[:, 1:], SHAPES, STARTS, *sampling, 64)
