"""DCNv2, as CenterNet and FairMOT use it: the modulated convolution, returning its results."""

from __future__ import annotations

import torch
from torch import Tensor

from .deform_conv import modulated_deform_conv_backward, modulated_deform_conv_forward


def dcn_v2_forward(input: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, mask: Tensor, *settings: int) -> Tensor:
    output, spare = input.new_empty(len(input), len(weight), *offset.shape[2:]), input.new_empty(0)
    modulated_deform_conv_forward(input, weight, bias, spare, offset, mask, output, spare, *_completed(settings))
    return output


def dcn_v2_backward(
    input: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, mask: Tensor, grad_output: Tensor, *settings: int
) -> list[Tensor]:
    of_input, of_weight, of_bias, of_offset, of_mask = grads = [
        torch.zeros_like(tensor) for tensor in (input, weight, bias, offset, mask)
    ]
    spare = input.new_empty(0)
    modulated_deform_conv_backward(
        input, weight, bias, spare, offset, mask, spare, *grads, grad_output, *_completed(settings)
    )
    return [of_input, of_offset, of_mask, of_weight, of_bias]


def _completed(settings: tuple[int, ...]) -> tuple[int, ...]:
    """DCNv2 always has one group and a bias."""
    if len(settings) != 9:
        raise TypeError(f"this kernel takes 9 numbers after its tensors, not {len(settings)}")
    return (*settings[:8], 1, settings[8], True)
