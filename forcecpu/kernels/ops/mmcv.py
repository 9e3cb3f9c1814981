"""mmcv's calling convention: results go into the buffers passed, and numbers are passed by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...accounting import errors
from . import deform_attention, deform_conv, roi
from .common import native, require, require_shape, widened
from .nms import best_first, softly

__all__ = ["get_compiler_version", "get_compiling_cuda_version"]

_AVERAGE = 1
_PLAIN = "kW kH dW dH padW padH dilationW dilationH group deformable_group"
_MODULATED = "kernel_h kernel_w stride_h stride_w pad_h pad_w dilation_h dilation_w group deformable_group with_bias"


def get_compiler_version() -> str:
    return "not available"


def get_compiling_cuda_version() -> str:
    return "not available"


@native
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return best_first(boxes, scores, iou_threshold, offset)


@native
def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    decays = (
        lambda overlap: ~(overlap >= iou_threshold),
        lambda overlap: (1 - overlap).masked_fill_(~(overlap >= iou_threshold), 1),
        lambda overlap: torch.exp(-overlap * overlap / sigma),
    )
    kept, finals = softly(boxes.reshape(-1, 4), scores, decays[method], min_score, offset)
    dets[: len(kept), :4], dets[: len(kept), 4] = boxes.reshape(-1, 4)[kept], finals
    return kept


@native
def roi_align_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    _require_average(pool_mode, "forward")
    size = (aligned_height, aligned_width)
    output.copy_(roi.roi_align_forward(input, rois, spatial_scale, *size, sampling_ratio, aligned))


@native
def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    _require_average(pool_mode, "backward")
    sizes = (aligned_height, aligned_width, *grad_input.shape)
    grad_input += roi.roi_align_backward(grad_output, rois, spatial_scale, *sizes, sampling_ratio, aligned)


def _require_average(pool_mode: int, way: str) -> None:
    if pool_mode != _AVERAGE:
        hint = f'Its stand-in only averages. Add your own: forcecpu.register_kernel("mmcv._ext.roi_align_{way}", ...)'
        raise errors.unsupported("mmcv's RoIAlign with pool_mode='max'", hint)


@native
def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    _, share, hit, log_hit = _focal_terms(input, target, weight, alpha)
    output.copy_((1 - hit).pow_(gamma).mul_(log_hit).mul_(share).neg_())


@native
def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    is_target, share, hit, log_hit = _focal_terms(input, target, weight, alpha)
    miss = 1 - hit
    slope = log_hit.mul_(hit).mul_(gamma).sub_(miss).mul_(miss.pow_(gamma)).mul_(share)
    grad_input.copy_(slope.mul_(2 * is_target - 1))


def _focal_terms(input: Tensor, target: Tensor, weight: Tensor, alpha: float) -> tuple[Tensor, ...]:
    """For each logit: whether its class is the target, its weight, the chance of the right answer and its log.

    Unlike maskrcnn-benchmark's, this kernel rounds the chance before the log, which shows for logits above 16.
    """
    require(input.dim() == 2, f"input must have 2 dimensions, not {input.dim()}")
    require_shape("target", target, input.shape[:1])
    chance = widened(input).sigmoid()
    is_target = (target[:, None] == torch.arange(input.shape[1])).to(chance.dtype)
    share = (is_target * (2 * alpha - 1)).add_(1 - alpha)
    if weight.numel():
        share *= weight[target, None]
    hit = chance.sub_(1 - is_target).abs_()
    return is_target, share, hit, hit.clamp(min=torch.finfo(torch.float32).tiny).log_()


def _by_name(kernel: Callable[..., Any], names: str) -> Callable[..., Any]:
    """`kernel`, taking its last arguments by these names too."""

    def call(*args: Any, **kwargs: Any) -> Any:
        order = names.split()[len(names.split()) - len(kwargs) :]
        if kwargs.keys() != set(order):
            raise TypeError(f"{kernel.__name__} takes its tensors by position, and then {names}")
        return kernel(*args, *(kwargs[name] for name in order))

    return call


def _attention_backward(*arguments: Any) -> None:
    *inputs, of_value, of_locations, of_weights, step = arguments
    found = deform_attention.ms_deform_attn_backward(*inputs, step)
    for buffer, gradient in zip((of_value, of_locations, of_weights), found):
        buffer += gradient


deform_conv_forward = _by_name(deform_conv.deform_conv_forward, f"{_PLAIN} im2col_step")
deform_conv_backward_input = _by_name(deform_conv.deform_conv_backward_input, f"{_PLAIN} im2col_step")
deform_conv_backward_parameters = _by_name(deform_conv.deform_conv_backward_parameters, f"{_PLAIN} scale im2col_step")
modulated_deform_conv_forward = _by_name(deform_conv.modulated_deform_conv_forward, _MODULATED)
modulated_deform_conv_backward = _by_name(deform_conv.modulated_deform_conv_backward, _MODULATED)
ms_deform_attn_forward = _by_name(deform_attention.ms_deform_attn_forward, "im2col_step")
ms_deform_attn_backward = _by_name(native(_attention_backward), "im2col_step")
