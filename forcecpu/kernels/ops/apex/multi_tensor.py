"""amp_C. Each kernel takes a chunk size, a flag that it sets on meeting infinity or NaN, and lists of tensors."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from ..common import native, widened

Lists = Sequence[Sequence[Tensor]]


@native
def multi_tensor_scale(chunk: int, flag: Tensor, lists: Lists, scale: float) -> None:
    for source, target in zip(*lists):
        _note_overflow(flag, source)
        target.copy_(widened(source) * scale)


@native
def multi_tensor_axpby(chunk: int, flag: Tensor, lists: Lists, a: float, b: float, checked: int) -> None:
    for x, y, target in zip(*lists):
        for tensor in (x, y) if checked == -1 else [(x, y)[checked]]:
            _note_overflow(flag, tensor)
        target.copy_(torch.add(widened(x) * a, widened(y), alpha=b))


@native
def multi_tensor_l2norm(chunk: int, flag: Tensor, lists: Lists, per_tensor: bool | None = False) -> tuple[Tensor, ...]:
    squares = torch.stack([widened(tensor).pow(2).sum().float() for tensor in lists[0]])
    _note_overflow(flag, squares)
    return squares.sum(0, keepdim=True).sqrt(), squares.sqrt() if per_tensor else squares[:0]


@native
def multi_tensor_adam(
    chunk: int,
    flag: Any,
    lists: Lists,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    is_decoupled: int,
    corrects_bias: int,
    decay: float,
) -> None:
    first, second = (1 - beta**step if corrects_bias else 1 for beta in (beta1, beta2))
    for grad, *stored in zip(*lists):
        weight, mean, square = wide = [widened(tensor) for tensor in stored]
        grad = widened(grad)
        if decay and is_decoupled:
            weight.mul_(1 - lr * decay)
        elif decay:
            grad = grad.add(weight, alpha=decay)
        mean.mul_(beta1).add_(grad, alpha=1 - beta1)
        square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        weight.addcdiv_(mean, square.sqrt().div_(second**0.5).add_(eps), value=-float(lr) / first)
        for tensor, result in zip(stored, wide):
            if result is not tensor:
                tensor.copy_(result)


def _note_overflow(flag: Tensor, tensor: Tensor) -> None:
    if not tensor.isfinite().all():
        flag.fill_(1)
