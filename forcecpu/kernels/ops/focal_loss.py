"""Sigmoid focal loss as in maskrcnn-benchmark. Targets count classes from 1; 0 is background and -1 is ignored."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .common import native, require_shape, widened


@native
def sigmoid_focalloss_forward(logits: Tensor, targets: Tensor, classes: int, gamma: float, alpha: float) -> Tensor:
    _, weight, margin = _terms(logits, targets, classes, alpha)
    return (-weight * torch.sigmoid(-margin) ** gamma * functional.logsigmoid(margin)).to(logits.dtype)


@native
def sigmoid_focalloss_backward(
    logits: Tensor, targets: Tensor, grad: Tensor, classes: int, gamma: float, alpha: float
) -> Tensor:
    sign, weight, margin = _terms(logits, targets, classes, alpha)
    miss = torch.sigmoid(-margin)
    slope = miss**gamma * (gamma * torch.sigmoid(margin) * functional.logsigmoid(margin) - miss)
    return (grad * sign * weight * slope).to(logits.dtype)


def _terms(logits: Tensor, targets: Tensor, classes: int, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    """For each logit: 1 if its class is the target and else -1, its weight, and how far it is on the right side."""
    require_shape("logits", logits, (len(targets), classes))
    logits = widened(logits)
    is_target = (targets[:, None] == torch.arange(1, classes + 1)).to(logits.dtype)
    sign = 2 * is_target - 1
    weight = (alpha * is_target + (1 - alpha) * (1 - is_target)) * (targets[:, None] >= 0)
    return sign, weight, sign * logits
