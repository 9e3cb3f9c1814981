from pathlib import Path

import pytest
import torch
from model import _C
from torchvision import ops

import forcecpu
from tests.kernels.helpers import close, randn, some_rois, strided, with_gradients

SHAPE = (3, 5, 11, 14)


def aligned(x, rois, grad, sampling):
    return (
        _C.roi_align_forward(x, rois, 0.25, 3, 4, sampling),
        _C.roi_align_backward(grad, rois, 0.25, 3, 4, *x.shape, sampling),
    )


def pooled(x, rois, grad):
    output, argmax = _C.roi_pool_forward(x, rois, 0.25, 3, 4)
    return output, _C.roi_pool_backward(grad, x, rois, argmax, 0.25, 3, 4, *x.shape), argmax


def compare(shape, convert, x=None, **tolerance):
    x = convert(randn(*shape) if x is None else x)
    rois = convert(some_rois(shape[0], *shape[2:], 0.25))
    exact, exact_rois = (tensor.to(torch.promote_types(x.dtype, torch.float32)).contiguous() for tensor in (x, rois))
    for sampling in (0, 1, 2):
        output, grad, (grad_x,) = with_gradients(
            lambda x, n=sampling: ops.roi_align(x, exact_rois, (3, 4), 0.25, n), exact
        )
        close(aligned(x, rois, convert(grad), sampling), (output.to(x.dtype), grad_x.to(x.dtype)), **tolerance)
    output, grad, (grad_x,) = with_gradients(lambda x: ops.roi_pool(x, exact_rois, (3, 4), 0.25), exact)
    argmax = torch.ops.torchvision.roi_pool(exact, exact_rois, 0.25, 3, 4)[1]
    close(pooled(x, rois, convert(grad)), (output.to(x.dtype), grad_x.to(x.dtype), argmax), **tolerance)


def test_roi_align_and_pool_match_torchvision():
    compare(SHAPE, torch.clone)
    compare(SHAPE, torch.Tensor.float, atol=1e-4, rtol=1e-4)
    compare((1, 1, 1, 1), torch.clone)


def test_many_channels_go_in_chunks():
    compare((2, 2000, 11, 14), torch.clone)


def test_ties_go_to_the_first_pixel():
    compare(SHAPE, torch.clone, x=randn(*SHAPE).sign())


def test_half_and_non_contiguous_inputs():
    compare(SHAPE, torch.Tensor.half, atol=0.02, rtol=0.02)
    compare(SHAPE, strided)


def test_no_regions():
    x, rois, grad = randn(*SHAPE), randn(0, 5), randn(0, 5, 3, 4)
    close(aligned(x, rois, grad, 0), (grad, torch.zeros_like(x)))
    close(pooled(x, rois, grad), (grad, torch.zeros_like(x), grad.int()))


def test_bad_regions_are_refused():
    with pytest.raises(RuntimeError, match="outside the batch of 3"):
        _C.roi_align_forward(randn(*SHAPE), torch.tensor([[3.0, 0, 0, 4, 4]]), 1.0, 2, 2, 2)
    with pytest.raises(RuntimeError, match=r"\(K, 5\)"):
        _C.roi_pool_forward(randn(*SHAPE), torch.zeros(2, 4), 1.0, 2, 2)


def test_nms_matches_torchvision_on_boxes_one_pixel_larger():
    for count, threshold in ((1, 0.5), (192, 0.3), (193, 0.5), (1500, 0.7), (1500, 0.0)):
        boxes, scores = (torch.rand(count, 2, 2).sort(1).values.flatten(1) * 60).round(), torch.rand(count)
        expected = ops.nms((boxes + torch.tensor([0, 0, 1, 1])).double(), scores.double(), threshold).sort().values
        close(_C.nms(boxes, scores, threshold), expected)
        close(_C.nms(strided(boxes).half(), strided(scores), threshold), expected)


def test_nms_keeps_an_overlap_equal_to_the_threshold():
    boxes, scores = torch.tensor([[0.0, 0, 9, 4], [0, 0, 9, 9]]), torch.tensor([0.1, 0.9])
    assert _C.nms(boxes, scores, 0.5).tolist() == [0, 1]
    assert _C.nms(boxes, scores, 0.49).tolist() == [1]


def test_nms_on_a_chain_in_which_every_other_box_survives():
    boxes = torch.arange(300.0)[:, None] * torch.tensor([2, 0, 2, 0]) + torch.tensor([0, 0, 9, 9])
    assert _C.nms(boxes, -torch.arange(300.0), 0.5).tolist() == list(range(0, 300, 2))


def test_nms_of_nothing_and_of_empty_boxes():
    close(_C.nms(torch.empty(0, 4), torch.empty(0), 0.5), torch.empty(0, dtype=torch.int64))
    assert len(_C.nms(torch.tensor([[5.0, 5, 4, 4]] * 200), torch.rand(200), 0.5)) == 200


def test_focal_loss_matches_torchvision():
    logits, targets = 5 * randn(6, 3), torch.tensor([0, 1, 3, -1, 2, 0], dtype=torch.int32)
    hot = (targets[:, None] == torch.tensor([1, 2, 3])).double()
    losses, grad, (grad_logits,) = with_gradients(
        lambda logits: ops.sigmoid_focal_loss(logits, hot, 0.25, 1.5) * (targets >= 0)[:, None], logits
    )
    close(_C.sigmoid_focalloss_forward(logits, targets, 3, 1.5, 0.25), losses)
    close(_C.sigmoid_focalloss_backward(logits, targets, grad, 3, 1.5, 0.25), grad_logits)


def test_each_call_is_logged_at_the_callers_line():
    boxes, scores = torch.ones(2, 4), torch.ones(2)
    _C.nms(boxes, scores, 0.5)
    _C.nms(boxes.half(), scores, 0.5)
    attempts = [attempt for attempt in forcecpu.attempts() if (attempt.kind, attempt.api) == ("kernel", "model._C.nms")]
    assert len({attempt.line for attempt in attempts}) == 2
    for attempt in attempts:
        assert "_C.nms(" in Path(attempt.file).read_text().splitlines()[attempt.line - 1]
        assert (attempt.framework, attempt.device, attempt.action) == ("torch", "cuda", "redirected")


@pytest.mark.parametrize("pool", [ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool])
def test_torchvisions_own_gradients_work_with_deterministic_algorithms(pool):
    x, rois = randn(1, 4, 8, 8).requires_grad_(), torch.tensor([[0, 1, 1, 6, 6]]).double()
    torch.use_deterministic_algorithms(True)
    on_host, on_gpu = (
        torch.autograd.grad(pool(x.to(device), rois.to(device), 2).sum(), x)[0] for device in ("cpu", "cuda")
    )
    assert on_host.any() and torch.equal(on_gpu, on_host)
