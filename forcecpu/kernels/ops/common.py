"""What the kernels share: their arithmetic's precision, and sampling as sums over rows of a table."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...rules import scope
from .portable import with_autograd, without_autocast


def native(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled code is seen by neither autograd nor autocast."""

    @functools.wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        with torch.no_grad(), without_autocast():
            return kernel(*args, **kwargs)

    return run


def as_one_operator(stand_in: Callable[..., Any]) -> Callable[..., Any]:
    """Shows a call to torch's function modes in place of its steps, so that its results are where its arguments are."""

    @functools.wraps(stand_in)
    def call(*args: Any, **kwargs: Any) -> Any:
        if run := scope.state.as_one_operator.get("torch"):
            return run(stand_in, args, kwargs)
        if torch.overrides.has_torch_function_unary(None):
            return torch.overrides.handle_torch_function(stand_in, (), *args, **kwargs)
        return stand_in(*args, **kwargs)

    return call


def widened(tensor: Tensor) -> Tensor:
    """Half precision is slow on a CPU, and too coarse for coordinates."""
    return tensor if tensor.dtype == torch.float64 or tensor.is_complex() else tensor.float()


def gradients(function: Callable[..., Any], inputs: Iterable[Tensor | None], *grads: Tensor) -> tuple[Any, ...]:
    """A backward kernel made from its forward. The results are as wide as the arithmetic, and None for None."""
    leaves = [None if tensor is None else widened(tensor).detach().requires_grad_() for tensor in inputs]
    with with_autograd():
        given = [leaf for leaf in leaves if leaf is not None]
        found = iter(torch.autograd.grad(function(*leaves), given, [widened(grad) for grad in grads]))
    return tuple(None if leaf is None else next(found) for leaf in leaves)


def narrowed(results: Iterable[Tensor | None], models: Iterable[Tensor | None]) -> list[Any]:
    """Each result in the dtype of its model."""
    return [None if one is None or like is None else one.to(like.dtype) for one, like in zip(results, models)]


def require(condition: bool, message: str) -> None:
    """The kernels refuse bad arguments with RuntimeError."""
    if not condition:
        raise RuntimeError(message)


def require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    require(tensor.shape == shape, f"{name} must have the shape {tuple(shape)}, not {tuple(tensor.shape)}")


def gather_sums(table: Tensor, rows: Tensor, weights: Tensor, sizes: Tensor) -> Tensor:
    """Weighted sums of the table's rows. The i-th takes the next `sizes[i]` of `rows` and `weights`."""
    return functional.embedding_bag(rows, table, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=weights)


def scatter_sums(grad: Tensor, rows: Tensor, weights: Tensor, sizes: Tensor, table_rows: int) -> Tensor:
    """The gradient of `gather_sums` for its table, which is the same sum with the roles exchanged."""
    order = rows.argsort()
    sums = torch.repeat_interleave(sizes)
    return gather_sums(grad, sums[order], weights[order], torch.bincount(rows, minlength=table_rows))


def first_maxima(values: Tensor) -> tuple[Tensor, Tensor]:
    """`values.max(1)` for a contiguous (a, b, c). Pooling is the only vectorised way to the indices."""
    as_image = values[:, :, None].permute(0, 3, 1, 2)
    maxima, indices = functional.max_pool2d_with_indices(as_image, (values.shape[1], 1))
    return maxima[:, :, 0, 0], indices[:, :, 0, 0]
