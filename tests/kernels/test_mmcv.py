"""mmcv._ext, called as mmcv calls it, against torchvision and the definitions."""

import importlib

import pytest
import torch
from torchvision import ops

import forcecpu
from tests.kernels.helpers import close, randn, some_rois, with_gradients
from tests.kernels.test_deformable_attention import SHAPES, STARTS, by_loops, inputs

ext = importlib.import_module("mmcv._ext")
NONE = torch.empty(0)


def boxes(count):
    return torch.rand(count, 2, 2).sort(1).values.flatten(1) * 50


def test_every_kernel_seems_to_be_there_and_an_unknown_one_fails_when_called():
    assert hasattr(ext, "carafe_forward") and isinstance(ext.get_compiler_version(), str)
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match=r'register_kernel\("mmcv._ext.carafe_forward"'):
        ext.carafe_forward(NONE)


@pytest.mark.parametrize("offset", [0, 1])
def test_nms_gives_the_best_first(offset):
    for count in (0, 1, 700):
        corners, scores = boxes(count), torch.rand(count)
        expected = ops.nms(corners + torch.tensor([0, 0, offset, offset]), scores, 0.4)
        close(ext.nms(corners, scores, iou_threshold=0.4, offset=offset), expected)


@pytest.mark.parametrize("method", [0, 1, 2])
def test_soft_nms(method):
    corners, scores, dets = boxes(30), torch.rand(30), torch.empty(30, 5)
    overlaps, left, expected = ops.box_iou(corners, corners), dict(enumerate(scores)), []
    while left:
        best = max(left, key=left.get)
        expected.append((best, left.pop(best)))
        decays = [overlaps[best] < 0.3, 1 - overlaps[best] * (overlaps[best] >= 0.3), (overlaps[best] ** 2 * -2).exp()]
        left = {index: new for index, old in left.items() if (new := old * decays[method][index]) >= 0.1}
    kept = ext.softnms(corners, scores, dets, iou_threshold=0.3, sigma=0.5, min_score=0.1, method=method, offset=0)
    assert kept.tolist() == [index for index, _ in expected]
    close(dets[: len(kept)], torch.stack([torch.cat((corners[index], score[None])) for index, score in expected]))


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("sampling", [0, 2])
def test_roi_align(aligned, sampling):
    x = randn(2, 3, 9, 11)
    flat = torch.tensor([[1, 4, 4, 4, 9], [0, 6, 6, 6, 6]], dtype=torch.float64)
    options = {"aligned_height": 3, "aligned_width": 2, "spatial_scale": 0.5, "sampling_ratio": sampling}
    for rois in (torch.cat((some_rois(2, 9, 11, 0.5), flat)), flat):
        expected, grad, (of_x,) = with_gradients(
            lambda x, r=rois: ops.roi_align(x, r, (3, 2), 0.5, sampling, aligned), x
        )
        output, found = torch.zeros_like(expected), torch.zeros_like(x)
        ext.roi_align_forward(x, rois, output, NONE, NONE, **options, pool_mode=1, aligned=aligned)
        ext.roi_align_backward(grad, rois, NONE, NONE, found, **options, pool_mode=1, aligned=aligned)
        close((output, found), (expected, of_x))
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="pool_mode"):
        ext.roi_align_forward(x, rois, output, NONE, NONE, **options, pool_mode=0, aligned=aligned)


def test_focal_loss_with_background_and_with_weights():
    logits = 3 * randn(6, 3)
    for target, weight in ((torch.tensor([0, 1, 2, 3, 3, 1]), NONE), (torch.arange(6) % 3, torch.rand(3).double())):
        hot, scale = torch.eye(4).double()[target, :3], weight[target, None] if len(weight) else 1
        leaf = logits.clone().requires_grad_()
        expected = ops.sigmoid_focal_loss(leaf, hot, 0.3, 1.5) * scale
        output, grad = torch.empty_like(logits), torch.empty_like(logits)
        ext.sigmoid_focal_loss_forward(logits, target, weight, output, gamma=1.5, alpha=0.3)
        ext.sigmoid_focal_loss_backward(logits, target, weight, grad, gamma=1.5, alpha=0.3)
        close((output, grad), (expected, *torch.autograd.grad(expected.sum(), leaf)))


def test_deformable_convolutions_take_their_numbers_by_name():
    x, weight, offset, mask, bias = randn(2, 2, 6, 7), randn(3, 2, 3, 1), randn(2, 6, 6, 4), randn(2, 3, 6, 4), randn(3)
    groups = {"group": 1, "deformable_group": 1}

    def reference(x, weight, bias, offset, mask):
        return ops.deform_conv2d(x, offset, weight, bias, (1, 2), (1, 0), mask=mask)

    expected, grad, grads = with_gradients(reference, x, weight, bias, offset, mask)
    output, *found = map(torch.zeros_like, (expected, *grads))
    sizes = {"kernel_w": 1, "kernel_h": 3, "stride_h": 1, "stride_w": 2, "pad_h": 1, "pad_w": 0}
    options = {**sizes, "dilation_h": 1, "dilation_w": 1, **groups, "with_bias": True}
    ext.modulated_deform_conv_forward(x, weight, bias, NONE, offset, mask, output, NONE, **options)
    ext.modulated_deform_conv_backward(x, weight, bias, NONE, offset, mask, NONE, *found, grad, **options)
    close((output, *found), (expected, *grads))

    expected, grad, grads = with_gradients(lambda x, w, o: reference(x, w, None, o, None), x, weight, offset)
    output, of_x, of_weight, of_offset = found = list(map(torch.zeros_like, (expected, *grads)))
    options = {"kW": 1, "kH": 3, "dW": 2, "dH": 1, "padW": 0, "padH": 1, "dilationW": 1, "dilationH": 1, **groups}
    ext.deform_conv_forward(x, weight, offset, output, NONE, NONE, **options, im2col_step=2)
    ext.deform_conv_backward_input(x, offset, grad, of_x, of_offset, weight, NONE, **options, im2col_step=2)
    ext.deform_conv_backward_parameters(x, offset, grad, of_weight, NONE, NONE, **options, scale=1, im2col_step=2)
    close(found, [expected, *grads])


def test_deformable_attention_fills_its_buffers():
    value, *sampling = tensors = inputs()
    expected, grad, grads = with_gradients(by_loops, *tensors)
    found = tuple(map(torch.zeros_like, tensors))
    ext.ms_deform_attn_backward(value, SHAPES, STARTS, *sampling, grad, *found, im2col_step=64)
    close((ext.ms_deform_attn_forward(value, SHAPES, STARTS, *sampling, im2col_step=64), found), (expected, grads))
