"""Deformable convolution, plain and modulated, with mmdetection's calling convention.

Results go into the buffers passed. The plain functions take width before height, the modulated ones height first.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .common import native, require, require_shape, widened
from .portable import unflatten, with_autograd

# How many sampled values are held at once. An image is never split.
_CHUNK = 1 << 21


@native
def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, columns: Tensor, ones: Tensor, *settings: int
) -> int:
    input, offset, output = _batched(input, offset, output)
    _Convolution(input, weight, offset, None, _height_first(settings, 1)).forward(output, None)
    return 1


@native
def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    columns: Tensor,
    *settings: int,
) -> int:
    input, offset, grad_output, grad_input, grad_offset = _batched(input, offset, grad_output, grad_input, grad_offset)
    convolution = _Convolution(input, weight, offset, None, _height_first(settings, 1))
    convolution.backward(grad_output, (grad_input, grad_offset), None)
    return 1


@native
def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    columns: Tensor,
    ones: Tensor,
    *settings: Any,
) -> int:
    input, offset, grad_output = _batched(input, offset, grad_output)
    convolution = _Convolution(input, grad_weight, offset, None, _height_first(settings, 2))
    convolution.backward(grad_output, (), grad_weight, scale=settings[10])
    return 1


@native
def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    *settings: int,
) -> None:
    _Convolution(input, weight, offset, mask, _geometry(settings, 1)).forward(output, bias if settings[10] else None)


@native
def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    *settings: int,
) -> None:
    convolution = _Convolution(input, weight, offset, mask, _geometry(settings, 1))
    convolution.backward(grad_output, (grad_input, grad_offset, grad_mask), grad_weight)
    if settings[10]:
        grad_bias += widened(grad_output).sum((0, 2, 3))


def _geometry(settings: tuple[int, ...], trailing: int) -> tuple[int, ...]:
    """Two each of kernel, stride, padding and dilation, then the groups and the deformable groups."""
    if len(settings) != 10 + trailing:
        raise TypeError(f"this kernel takes {10 + trailing} numbers after its tensors, not {len(settings)}")
    return settings[:10]


def _height_first(settings: tuple[int, ...], trailing: int) -> tuple[int, ...]:
    geometry = _geometry(settings, trailing)
    return (*(geometry[index ^ 1] for index in range(8)), *geometry[8:])


def _batched(*tensors: Tensor) -> list[Tensor]:
    return [tensor[None] if tensor.dim() == 3 else tensor for tensor in tensors]


class _Convolution:
    def __init__(self, input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor | None, geometry: tuple[int, ...]):
        require(input.dim() == 4, f"input must have 4 dimensions, not {input.dim()}")
        kernel, stride, padding, dilation = (geometry[start : start + 2] for start in range(0, 8, 2))
        self.groups, self.offset_groups = geometry[8:]
        require(min(*kernel, *stride, *dilation, *geometry[8:]) > 0, "sizes, strides and groups must be positive")
        images, channels = input.shape[:2]
        require(
            channels % self.groups == channels % self.offset_groups == len(weight) % self.groups == 0,
            "the channels must be divisible by the groups and the deformable groups",
        )
        require_shape("weight", weight, (len(weight), channels // self.groups, *kernel))
        self.input = widened(input)
        self.taps = kernel[0] * kernel[1]
        # Where each tap of each output position falls with no offset: (height, width, 1, taps, y and x).
        axes = []
        for size, k, s, p, d in zip(input.shape[2:], kernel, stride, padding, dilation):
            require(size + 2 * p > d * (k - 1), "the input is smaller than the kernel")
            axes.append(torch.arange(-p, size + p - d * (k - 1), s)[:, None] + torch.arange(k) * d)
        grid = torch.broadcast_tensors(axes[0][:, None, :, None], axes[1][None, :, None, :])
        self.size = (len(axes[0]), len(axes[1]))
        self.grid = [axis.reshape(*self.size, 1, self.taps).to(self.input.dtype) for axis in grid]
        self.output_shape = (images, len(weight), *self.size)
        require_shape("offset", offset, (images, self.offset_groups * self.taps * 2, *self.size))
        self.sampling = [self.input, offset.to(self.input.dtype)]
        if mask is not None:
            require_shape("mask", mask, (images, self.offset_groups * self.taps, *self.size))
            self.sampling.append(mask.to(self.input.dtype))
        # (groups, outputs, taps * inputs), in the order of the columns.
        self.weight = unflatten(weight.to(self.input.dtype).permute(0, 2, 3, 1).flatten(1), 0, (self.groups, -1))

    def forward(self, output: Tensor, bias: Tensor | None) -> None:
        require_shape("output", output, self.output_shape)
        for chunk in self._chunks():
            columns = self._columns(*(tensor[chunk] for tensor in self.sampling))
            result = (self.weight @ columns.transpose(1, 2)).view(self.output_shape[1], -1, *self.size).transpose(0, 1)
            output[chunk] = result if bias is None else result + bias[:, None, None]

    def backward(
        self, grad_output: Tensor, buffers: tuple[Tensor, ...], grad_weight: Tensor | None, scale: float = 1
    ) -> None:
        """`buffers` is empty, or takes the gradients of the input (added), the offset and the mask (assigned)."""
        require_shape("grad_output", grad_output, self.output_shape)
        total = torch.zeros_like(self.weight)
        for chunk in self._chunks():
            grad = grad_output[chunk].to(total.dtype).transpose(0, 1).reshape(*self.weight.shape[:2], -1)
            leaves = [tensor[chunk].detach().requires_grad_() for tensor in self.sampling]
            with with_autograd() if buffers else torch.no_grad():
                columns = self._columns(*leaves)
            if buffers:
                grad_input, *others = torch.autograd.grad(columns, leaves, grad.transpose(1, 2) @ self.weight)
                buffers[0][chunk] += grad_input
                for buffer, other in zip(buffers[1:], others):
                    buffer[chunk] = other
            if grad_weight is not None:
                total += grad @ columns
        if grad_weight is not None:
            grad_weight.permute(0, 2, 3, 1).add_(total.reshape(grad_weight.permute(0, 2, 3, 1).shape), alpha=scale)

    def _chunks(self) -> Iterator[slice]:
        per_image = self.size[0] * self.size[1] * self.taps * max(self.input.shape[1], 16 * self.offset_groups)
        step = max(_CHUNK // per_image, 1)
        return (slice(start, start + step) for start in range(0, len(self.input), step))

    def _columns(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        """The sampled values: (groups, positions, taps * channels of a group).

        grid_sample would be shorter, but its rescaled coordinates fall on either side of a whole pixel. Offsets
        start at zero, and there the side decides their gradient.
        """
        images, channels, height, width = input.shape
        planes = images * self.offset_groups
        # Rows are pixels. Two rings of zeros before and one after give every sample four corners to read.
        pixels = input.reshape(planes, -1, height, width).permute(0, 2, 3, 1)
        table = functional.pad(pixels, (0, 0, 2, 1, 2, 1)).contiguous().flatten(0, 2)
        pitch = width + 3
        moves = offset.reshape(images, self.offset_groups, self.taps, 2, *self.size).permute(3, 0, 4, 5, 2, 1)
        y, x = (grid.transpose(2, 3) + move.contiguous() for grid, move in zip(self.grid, moves))
        inside = (y > -1) & (y < height) & (x > -1) & (x < width)
        y, x = (torch.where(inside, position, position.new_tensor(-2)) for position in (y, x))
        top, left = y.detach().floor(), x.detach().floor()
        down, right = y - top, x - left
        up = 1 - down
        if mask is not None:
            strength = mask.reshape(images, self.offset_groups, self.taps, *self.size).permute(0, 3, 4, 2, 1)
            up, down = up * strength, down * strength
        weights = torch.stack((up * (1 - right), up * right, down * (1 - right), down * right), -1)
        origins = torch.arange(planes).view(images, 1, 1, 1, -1) * (height + 3) * pitch + 2 * pitch + 2
        corner = top.long() * pitch + left.long() + origins
        rows = torch.stack((corner, corner + 1, corner + pitch, corner + pitch + 1), -1)
        samples = functional.embedding_bag(rows.view(-1, 4), table, mode="sum", per_sample_weights=weights.view(-1, 4))
        by_group = samples.view(-1, self.taps, self.groups, channels // self.groups).permute(2, 0, 1, 3)
        return by_group.flatten(2)
