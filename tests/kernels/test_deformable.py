import _ext
import pytest
import torch
from dcn import deform_conv_cuda, deform_pool_cuda
from torchvision.ops import deform_conv2d

import forcecpu
from tests.kernels.helpers import close, randn, strided, with_gradients

SPARE = torch.empty(0)


class Layer:
    """Random inputs for one geometry, which go through the kernels as mmdetection's wrapper sends them."""

    def __init__(self, images=2, kernel=(3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 3), groups=2, moving=3):
        self.geometry = {"stride": stride, "padding": padding, "dilation": dilation}
        self.height_first = (*kernel, *stride, *padding, *dilation, groups, moving)
        self.width_first = (*kernel[::-1], *stride[::-1], *padding[::-1], *dilation[::-1], groups, moving)
        self.x, self.weight, self.bias = randn(images, 6, 7, 9), randn(4, 6 // groups, *kernel), randn(4)
        size = torch.conv2d(self.x, self.weight, None, stride, padding, dilation, groups).shape[2:]
        self.offset = 3 * randn(images, moving * 2 * kernel[0] * kernel[1], *size)
        self.mask = randn(images, moving * kernel[0] * kernel[1], *size)

    def expected(self, modulated):
        def reference(x, offset, weight, bias=None, mask=None):
            return deform_conv2d(x, offset, weight, bias, mask=mask, **self.geometry)

        return with_gradients(reference, *self.inputs(modulated))

    def inputs(self, modulated):
        return (self.x, self.offset, self.weight, self.bias, self.mask)[: 5 if modulated else 3]

    def actual(self, modulated, grad, convert=torch.clone):
        x, offset, weight, *extra = inputs = [convert(tensor) for tensor in self.inputs(modulated)]
        grad, output = convert(grad), convert(torch.full_like(grad, torch.nan))
        of_x, of_offset, of_weight, *of_extra = grads = [convert(torch.zeros_like(tensor)) for tensor in inputs]
        if modulated:
            shared, settings = (x, weight, extra[0], SPARE, offset, extra[1]), (*self.height_first, True)
            deform_conv_cuda.modulated_deform_conv_cuda_forward(*shared, output, SPARE, *settings)
            buffers = (of_x, of_weight, of_extra[0], of_offset, of_extra[1])
            deform_conv_cuda.modulated_deform_conv_cuda_backward(*shared, SPARE, *buffers, grad, *settings)
        else:
            settings = self.width_first
            deform_conv_cuda.deform_conv_forward_cuda(x, weight, offset, output, SPARE, SPARE, *settings, 64)
            deform_conv_cuda.deform_conv_backward_input_cuda(
                x, offset, grad, of_x, of_offset, weight, SPARE, *settings, 64
            )
            deform_conv_cuda.deform_conv_backward_parameters_cuda(
                x, offset, grad, of_weight, SPARE, SPARE, *settings, 1, 64
            )
        return output, tuple(grads)

    def compare(self, convert=torch.clone, **tolerance):
        for modulated in (False, True):
            output, grad, grads = self.expected(modulated)
            close(self.actual(modulated, grad, convert), (output, grads), check_dtype=False, **tolerance)


def test_geometries_match_torchvision():
    Layer().compare()
    Layer(groups=1, moving=1).compare()
    Layer(kernel=(1, 1), stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1, moving=2).compare()


def test_batches_past_the_original_limit():
    # The second is more than one chunk.
    for images in (65, 320):
        Layer(images, stride=(1, 1), padding=(2, 4), moving=2).compare()


def test_zero_offsets_are_a_convolution_with_one_sided_gradients():
    layer = Layer(padding=(0, 0))
    layer.offset.zero_()
    layer.compare(torch.Tensor.float, atol=1e-4, rtol=1e-4)
    expected = torch.conv2d(layer.x, layer.weight, groups=2, **layer.geometry)
    close(layer.actual(False, expected)[0], expected)


def test_samples_outside_read_nothing_and_have_no_gradient():
    layer = Layer(1, (1, 1), (1, 1), (0, 0), (1, 1), 1, 1)
    layer.x.fill_(torch.inf)
    for shift in (-1 - torch.arange(7.0)[:, None], 1e30, torch.nan):
        layer.offset[:, 0] = shift
        output, grads = layer.actual(False, randn(1, 4, 7, 9))
        assert not any(tensor.any() for tensor in (output, *grads))


def test_non_contiguous_inputs_and_buffers():
    Layer().compare(strided)


def test_half_inputs():
    for dtype, tolerance in ((torch.float16, 0.02), (torch.bfloat16, 0.15)):
        layer = Layer()
        for tensor in layer.inputs(True):
            tensor.copy_(tensor.to(dtype))
        # Rounded offsets often land exactly one pixel outside, where torchvision's gradient is not the kernel's.
        layer.offset[layer.offset == layer.offset.round()] = 0.5
        layer.compare(lambda tensor, dtype=dtype: tensor.to(dtype), atol=tolerance, rtol=tolerance)


def test_autocast_does_not_reach_inside():
    layer = Layer()
    output, grad, _ = layer.expected(False)
    for device in ("cuda", "cpu"):
        with torch.autocast(device):
            actual = layer.actual(False, grad, lambda tensor, device=device: tensor.to(device, torch.float32))
            close(actual[0], output.float(), atol=1e-4, rtol=1e-4)


def test_an_empty_batch():
    layer = Layer(images=0)
    for modulated in (False, True):
        _, grads = layer.actual(modulated, randn(0, 4, 4, 10))
        assert not grads[2].any()


def test_an_image_without_a_batch_and_accumulated_weight_gradient():
    layer = Layer(images=1)
    expected, grad, grads = layer.expected(False)
    x, offset, output, total = layer.x[0], layer.offset[0], torch.empty_like(expected[0]), torch.ones_like(layer.weight)
    deform_conv_cuda.deform_conv_forward_cuda(x, layer.weight, offset, output, SPARE, SPARE, *layer.width_first, 1)
    deform_conv_cuda.deform_conv_backward_parameters_cuda(
        x, offset, grad[0], total, SPARE, SPARE, *layer.width_first, 0.5, 1
    )
    close((output, total), (expected[0], 1 + 0.5 * grads[2]))


def test_dcn_v2_returns_its_results():
    layer = Layer(groups=1)
    output, grad, (of_x, of_offset, of_weight, of_bias, of_mask) = layer.expected(True)
    tensors, settings = (layer.x, layer.weight, layer.bias, layer.offset, layer.mask), (*layer.height_first[:8], 3)
    close(_ext.dcn_v2_forward(*tensors, *settings), output)
    close(_ext.dcn_v2_backward(*tensors, grad, *settings), [of_x, of_offset, of_mask, of_weight, of_bias])


def test_bad_shapes_are_refused():
    layer = Layer()
    layer.offset = layer.offset[:, 2:]
    with pytest.raises(RuntimeError, match=r"offset must have the shape \(2, 36, 4, 10\)"):
        layer.actual(False, randn(2, 4, 4, 10))


def test_deformable_pooling_imports_and_says_that_it_is_missing():
    with pytest.raises(
        forcecpu.UnsupportedOnCpuError, match=r"dcn\.deform_pool_cuda\.deform_psroi_pooling_cuda_forward"
    ):
        deform_pool_cuda.deform_psroi_pooling_cuda_forward()
