import functools
import itertools

import alt_cuda_corr
import channelnorm_cuda
import correlation_cuda
import pytest
import resample2d_cuda
import torch
from torch.nn import functional

import forcecpu
from tests.kernels.helpers import close, randn, with_gradients


def correlated_by_loops(first, second, padding, reach, stride, spacing):
    first, second = (functional.pad(image, [padding] * 4) for image in (first, second))
    rows, columns = (range(reach, size - reach, stride) for size in first.shape[2:])
    shifts = [shift for shift in range(-reach, reach + 1) if shift % spacing == 0]
    products = [
        (first[:, :, y, x] * second[:, :, y + down, x + right]).mean(1)
        for down, right, y, x in itertools.product(shifts, shifts, rows, columns)
    ]
    return torch.stack(products, 1).view(len(first), -1, len(rows), len(columns))


def test_flownet_correlation_matches_loops():
    images = randn(2, 3, 4, 5), randn(2, 3, 4, 5)
    for padding, reach, stride, spacing in ((2, 2, 1, 1), (3, 3, 1, 2), (0, 1, 1, 1), (2, 1, 2, 1)):
        geometry = {"padding": padding, "reach": reach, "stride": stride, "spacing": spacing}
        expected, grad, grads = with_gradients(functools.partial(correlated_by_loops, **geometry), *images)
        spare, output, *buffers = (randn(0) for _ in range(4))
        settings = (padding, 1, reach, stride, spacing, 1)
        correlation_cuda.forward(*images, spare, spare, output, *settings)
        close(output, expected)
        if stride == 1:
            correlation_cuda.backward(*images, spare, spare, grad, *buffers, *settings)
            close(tuple(buffers), grads)


def test_settings_at_which_flownets_kernels_go_out_of_bounds_are_refused():
    x = randn(1, 2, 4, 4)
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="kernel_size=3"):
        correlation_cuda.forward(x, x, x, x, x, 1, 3, 1, 1, 1, 1)
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="stride1=2"):
        correlation_cuda.backward(x, x, x, x, x, x, x, 1, 1, 1, 2, 1, 1)
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="kernel_size=2"):
        resample2d_cuda.forward(x, x, x, 2, True)


def sampled(image, points, **options):
    """`points` ends in x and y, in pixels."""
    grid = 2 * points / (torch.tensor(image.shape[:1:-1]) - 1) - 1
    return functional.grid_sample(image, grid, align_corners=True, **options)


def warped(image, flow, mode="bilinear"):
    pixels = torch.stack(torch.meshgrid(torch.arange(6), torch.arange(5), indexing="xy"), -1)
    return sampled(image, pixels + flow.permute(0, 2, 3, 1), padding_mode="border", mode=mode)


def test_warping_matches_grid_sample():
    image, flow = randn(2, 3, 5, 6), 3 * randn(2, 2, 5, 6)
    expected, grad, grads = with_gradients(warped, image, flow)
    output, *buffers = map(torch.zeros_like, (image, image, flow))
    resample2d_cuda.forward(image, flow, output, 1)
    resample2d_cuda.backward(image, flow, grad, *buffers, 1, True)
    close((output, tuple(buffers)), (expected, grads))
    resample2d_cuda.forward(image, flow, output, 1, False)
    close(output, warped(image, flow, "nearest"))


def test_a_flow_of_zero_has_the_gradient_towards_the_next_pixel():
    image, flow = torch.randn(1, 1, 7, 11), torch.zeros(1, 2, 7, 11)
    of_flow = torch.empty_like(flow)
    resample2d_cuda.backward(image, flow, torch.ones_like(image), torch.zeros_like(image), of_flow, 1, True)
    close(of_flow[:, :1], functional.pad(image.diff(dim=3), (0, 1)))


def test_channel_norm_has_no_gradient_at_zero():
    x = randn(2, 3, 4, 5)
    x[0, :, 0, 0] = 0
    expected, grad, (of_x,) = with_gradients(lambda x: x.norm(dim=1, keepdim=True), x)
    output, buffer = torch.empty_like(expected), torch.empty_like(x)
    channelnorm_cuda.forward(x, output, 2)
    channelnorm_cuda.backward(x, output, grad, buffer, 2)
    close((output, buffer), (expected, of_x))


def correlated_by_sampling(first, second, centres, radius):
    shifts = itertools.product(range(-radius, radius + 1), repeat=2)
    images = [sampled(second.permute(0, 3, 1, 2), centres.flatten(1, 2) + torch.tensor(shift)) for shift in shifts]
    return torch.einsum("bhwc,sbcnhw->bnshw", first, torch.stack(images).unflatten(3, centres.shape[1:3]))


def test_raft_correlation_matches_grid_sample():
    # The second is more than one chunk.
    for channels, radius in ((3, 1), (1024, 2)):
        images, centres = (randn(2, 5, 6, channels), randn(2, 3, 4, channels)), 2 + 3 * randn(2, 2, 5, 6, 2)
        reference = functools.partial(correlated_by_sampling, centres=centres, radius=radius)
        expected, grad, grads = with_gradients(reference, *images)
        close(alt_cuda_corr.forward(*images, centres, radius), [expected])
        close(alt_cuda_corr.backward(*images, centres, grad, radius), [*grads, torch.zeros_like(centres)])
