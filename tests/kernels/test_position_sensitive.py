import itertools
import math

import torch
from psroialign.PSROIAlign.model import _C

from tests.kernels.helpers import close, randn, some_rois, strided, with_gradients

SCALE, OUTPUTS, SIZE = 0.25, 2, 3
SHAPE = (3, OUTPUTS * SIZE * SIZE, 8, 10)


def sample(plane, y, x):
    height, width = plane.shape
    if not (-1 <= y <= height and -1 <= x <= width):
        return plane[0, 0] * 0
    y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
    rows, columns = (1 - (torch.arange(n, dtype=plane.dtype) - at).abs() for n, at in ((height, y), (width, x)))
    return rows.relu() @ plane @ columns.relu()


def each_bin(features, rois, bins, value):
    results = [
        value(features[int(roi[0]), (output * SIZE + i * SIZE // bins[0]) * SIZE + j * SIZE // bins[1]], roi[1:], i, j)
        for roi, output, i, j in itertools.product(rois.tolist(), range(OUTPUTS), *map(range, bins))
    ]
    return torch.stack(results).view(len(rois), OUTPUTS, *bins)


def align_by_loop(features, rois, sampling, bins):
    def positions(start, end, index, count):
        step = max((end - start) * SCALE, 0.1) / count
        samples = sampling or math.ceil(step)
        return [start * SCALE + step * (index + (k + 0.5) / samples) for k in range(samples)]

    def value(plane, box, i, j):
        points = itertools.product(positions(box[1], box[3], i, bins[0]), positions(box[0], box[2], j, bins[1]))
        return max(sample(plane, y, x) for y, x in points)

    return each_bin(features, rois, bins, value)


def pool_by_loop(features, rois):
    def span(start, end, index):
        start, end = (math.copysign(math.floor(abs(edge) + 0.5), edge) for edge in (start, end))
        step = max((end + 1) * SCALE - start * SCALE, 0.1) / SIZE
        edges = math.floor(index * step + start * SCALE), math.ceil((index + 1) * step + start * SCALE)
        return slice(*(max(edge, 0) for edge in edges))

    def value(plane, box, i, j):
        window = plane[span(box[1], box[3], i), span(box[0], box[2], j)]
        return window.sum() / max(window.numel(), 1)

    return each_bin(features, rois, (SIZE, SIZE), value)


def buffers(features, grad, convert):
    return convert(torch.zeros_like(grad)), strided(torch.zeros_like(grad).int()), convert(torch.zeros_like(features))


def align(features, rois, grad, sampling, convert=torch.clone):
    output, argmax, grad_features = buffers(features, grad, convert)
    _C.ps_roi_align_forward(convert(features), convert(rois), output, argmax, SCALE, SIZE, sampling)
    _C.ps_roi_align_backward(convert(grad), argmax, convert(rois), grad_features, SCALE, SIZE, sampling)
    return output, grad_features


def pool(features, rois, grad, convert=torch.clone):
    output, mapping, grad_features = buffers(features, grad, convert)
    _C.ps_roi_pool_forward(SIZE, SIZE, SCALE, SIZE, OUTPUTS, convert(features), convert(rois), output, mapping)
    _C.ps_roi_pool_backward(SIZE, SIZE, SCALE, OUTPUTS, convert(grad), convert(rois), grad_features, mapping)
    return output, grad_features


def inputs():
    """Values that half precision holds exactly."""
    return randn(*SHAPE).half().double(), some_rois(SHAPE[0], *SHAPE[2:], SCALE).half().double()


def test_align_takes_the_largest_sample_in_any_layout_and_precision():
    features, rois = inputs()
    for sampling, bins in ((2, (3, 3)), (0, (3, 3)), (1, (2, 5))):
        output, grad, (expected,) = with_gradients(lambda f, n=sampling, b=bins: align_by_loop(f, rois, n, b), features)
        close(align(features, rois, grad, sampling), (output, expected))
        close(align(features, rois, grad, sampling, strided), (output, expected))
        half = align(features, rois, grad, sampling, torch.Tensor.half)
        close(half, (output.half(), expected.half()), atol=0.01, rtol=0.01)


def test_align_sends_a_tie_to_the_first_sample():
    rois, grad = torch.tensor([[0.0, 4, 4, 28, 28]], dtype=torch.float64), torch.ones(1, OUTPUTS, 3, 3).double()
    features = torch.zeros(SHAPE).double()
    expected = torch.autograd.grad(align_by_loop(features.requires_grad_(), rois, 2, (3, 3)), features, grad)[0]
    close(align(features, rois, grad, 2)[1], expected)


def test_pool_takes_the_mean():
    features, rois = inputs()
    output, grad, (expected,) = with_gradients(lambda features: pool_by_loop(features, rois), features)
    close(pool(features, rois, grad), (output, expected))
    close(pool(features, rois, grad, strided), (output, expected))


def test_no_regions_and_regions_outside():
    features = randn(*SHAPE)
    for rois in (randn(0, 5), torch.tensor([[0.0, -90, -90, -50, -50]])):
        grad = randn(len(rois), OUTPUTS, SIZE, SIZE)
        for result in (align(features, rois, grad, 2), pool(features, rois, grad)):
            close(result, (torch.zeros_like(grad), torch.zeros_like(features)))
