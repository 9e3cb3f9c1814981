"""The two kernels of rosinality's StyleGAN2, which BasicSR and many others carry. Each serves as its own backward."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .common import native, require, widened

_LINEAR, _LEAKY_RELU = 1, 3


@native
def fused_bias_act(
    input: Tensor, bias: Tensor, refer: Tensor, act: int, grad: int, alpha: float, scale: float
) -> Tensor:
    """`grad` is the order of the derivative. The first takes its signs from `refer`. An empty tensor means none."""
    values = widened(input)
    if bias.numel():
        values = values + bias.reshape(-1, *[1] * (input.dim() - 2))
    if act in (_LINEAR, _LEAKY_RELU) and grad == 2:
        values = torch.zeros_like(values)
    elif act == _LEAKY_RELU and grad == 0:
        values = functional.leaky_relu(values, alpha)
    elif act == _LEAKY_RELU and grad == 1:
        values = (
            torch.where(refer.reshape(values.shape) > 0, values, values * alpha) if refer.numel() else values * alpha
        )
    return (values * scale).to(input.dtype).contiguous()


@native
def upfirdn2d(
    input: Tensor,
    kernel: Tensor,
    up_x: int,
    up_y: int,
    down_x: int,
    down_y: int,
    left: int,
    right: int,
    top: int,
    bottom: int,
) -> Tensor:
    """Spreads the pixels out, pads or crops, filters and thins out. `input` is (planes, height, width, channels)."""
    require(input.dim() == 4 and kernel.dim() == 2, "input must have 4 dimensions, and the filter 2")
    planes, height, width, channels = input.shape
    pixels = widened(input).permute(0, 3, 1, 2)
    spread = pixels.new_zeros(planes, channels, height * up_y, width * up_x)
    spread[:, :, ::up_y, ::up_x] = pixels
    padded = functional.pad(spread, (left, right, top, bottom)).flatten(0, 1)
    # As the groups of one image the planes are filtered several times faster than as a batch.
    groups = max(len(padded), 1)
    taps = kernel.to(padded.dtype).flip(0, 1).expand(groups, 1, -1, -1)
    result = torch.conv2d(
        padded.unflatten(0, (min(len(padded), 1), groups)), taps, None, (down_y, down_x), groups=groups
    )
    return result.reshape(planes, channels, *result.shape[2:]).permute(0, 2, 3, 1).to(input.dtype).contiguous()
