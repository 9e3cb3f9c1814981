"""FlowNet2's three extensions: correlation, warping and channel norm. Results go into the buffers passed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...accounting import errors
from .common import gradients, native, require, require_shape, widened
from .portable import without_nan


@native
def correlation_forward(
    first: Tensor,
    second: Tensor,
    scratch1: Tensor,
    scratch2: Tensor,
    output: Tensor,
    padding: int,
    kernel_size: int,
    reach: int,
    stride: int,
    spacing: int,
    multiply: int,
) -> int:
    first, second = _padded(first, second, padding, kernel_size, reach)
    centre = first[_window(first, reach, stride, 0, 0)]
    planes = [(centre * second[window]).mean(1) for window in _windows(first, reach, stride, spacing)]
    result = torch.stack(planes, 1)
    output.resize_(result.shape).copy_(result)
    return 1


@native
def correlation_backward(
    first: Tensor,
    second: Tensor,
    scratch1: Tensor,
    scratch2: Tensor,
    grad_output: Tensor,
    grad_first: Tensor,
    grad_second: Tensor,
    padding: int,
    kernel_size: int,
    reach: int,
    stride: int,
    spacing: int,
    multiply: int,
) -> int:
    _require_one("The gradient of a correlation", "stride1", stride)
    first, second = _padded(first, second, padding, kernel_size, reach)
    of_first, of_second = torch.zeros_like(first), torch.zeros_like(second)
    centre = _window(first, reach, 1, 0, 0)
    grads = (widened(grad_output) / first.shape[1]).split(1, 1)
    for window, grad in zip(_windows(first, reach, 1, spacing), grads):
        of_first[centre].addcmul_(grad, second[window])
        of_second[window].addcmul_(grad, first[centre])
    for buffer, padded in ((grad_first, of_first), (grad_second, of_second)):
        result = functional.pad(padded, [-padding] * 4)
        buffer.resize_(result.shape).copy_(result)
    return 1


@native
def resample_forward(image: Tensor, flow: Tensor, output: Tensor, kernel_size: int, bilinear: bool = True) -> int:
    _check_warp(image, flow, kernel_size)
    if bilinear:
        output.copy_(_warp(widened(image), widened(flow)))
    else:
        output.copy_(_pixels(image, *((axis + 0.5).floor() for axis in _targets(widened(flow)))))
    return 1


@native
def resample_backward(
    image: Tensor,
    flow: Tensor,
    grad_output: Tensor,
    grad_image: Tensor,
    grad_flow: Tensor,
    kernel_size: int,
    bilinear: bool = True,
) -> int:
    """The kernel gives the bilinear gradients even after taking the nearest pixel."""
    _check_warp(image, flow, kernel_size)
    of_image, of_flow = gradients(_warp, (image, flow), grad_output)
    grad_image += of_image
    grad_flow.copy_(of_flow)
    return 1


@native
def channel_norm_forward(input: Tensor, output: Tensor, degree: int) -> int:
    """The kernel ignores the degree."""
    output.copy_(widened(input).square().sum(1, keepdim=True).sqrt())
    return 1


@native
def channel_norm_backward(input: Tensor, output: Tensor, grad_output: Tensor, grad_input: Tensor, degree: int) -> int:
    grad_input.copy_(widened(grad_output) * widened(input) / (widened(output) + 1e-9))
    return 1


def _require_one(subject: str, name: str, value: int) -> None:
    if value != 1:
        raise errors.unsupported(f"{subject} with {name}={value}", "The CUDA kernel goes out of bounds unless it is 1.")


def _padded(first: Tensor, second: Tensor, padding: int, kernel_size: int, reach: int) -> list[Tensor]:
    _require_one("A correlation", "kernel_size", kernel_size)
    require(first.dim() == 4, f"the inputs must have 4 dimensions, not {first.dim()}")
    require_shape("the second input", second, first.shape)
    require(min(first.shape[2:]) + 2 * padding > 2 * reach, "the input is too small for this displacement")
    return [functional.pad(widened(tensor), [padding] * 4) for tensor in (first, second)]


def _windows(padded: Tensor, reach: int, stride: int, spacing: int) -> Iterator[tuple[Any, ...]]:
    shifts = range(-(reach // spacing) * spacing, reach + 1, spacing)
    return (_window(padded, reach, stride, down, right) for down in shifts for right in shifts)


def _window(padded: Tensor, reach: int, stride: int, *shifts: int) -> tuple[Any, ...]:
    return ..., *(slice(reach + shift, size - reach + shift, stride) for size, shift in zip(padded.shape[2:], shifts))


def _check_warp(image: Tensor, flow: Tensor, kernel_size: int) -> None:
    _require_one("Resample2d", "kernel_size", kernel_size)
    require_shape("the flow", flow, (len(image), 2, *image.shape[2:]))


def _targets(flow: Tensor) -> tuple[Tensor, Tensor]:
    return flow[:, 1:] + torch.arange(flow.shape[2])[:, None], flow[:, :1] + torch.arange(flow.shape[3])


def _warp(image: Tensor, flow: Tensor) -> Tensor:
    """grid_sample would round a whole pixel to either side, and at a flow of zero the side decides the gradient."""
    y, x = _targets(flow)
    top, left = y.detach().floor(), x.detach().floor()
    upper, lower = (_pixels(image, row, left).lerp(_pixels(image, row, left + 1), x - left) for row in (top, top + 1))
    return upper.lerp(lower, y - top)


def _pixels(image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The pixels at whole coordinates. The border continues outwards."""
    row, column = (without_nan(axis).clamp(0, size - 1).long() for axis, size in zip((y, x), image.shape[2:]))
    index = (row * image.shape[3] + column).flatten(2).expand(-1, image.shape[1], -1)
    return image.flatten(2).gather(2, index).view(image.shape)
