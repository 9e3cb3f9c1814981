"""The same operators as PointRCNN and OpenPCDet call them: sizes first, and results into the buffers passed."""

from __future__ import annotations

from torch import Tensor

from ..common import native
from . import operators


@native
def furthest_point_sampling_wrapper(b: int, n: int, count: int, points: Tensor, nearest: Tensor, out: Tensor) -> int:
    out.copy_(operators.furthest(points, count, nearest, 1024))
    return 1


@native
def ball_query_wrapper(
    b: int, n: int, m: int, radius: float, count: int, centres: Tensor, points: Tensor, out: Tensor
) -> int:
    out.copy_(operators.ball_query(centres, points, radius, count))
    return 1


@native
def gather_points_wrapper(b: int, c: int, n: int, m: int, features: Tensor, indices: Tensor, out: Tensor) -> int:
    out.copy_(operators.gathered(features, indices))
    return 1


@native
def gather_points_grad_wrapper(b: int, c: int, n: int, m: int, grad: Tensor, indices: Tensor, out: Tensor) -> int:
    out += operators.gather_points_grad(grad, indices, n)
    return 1


def group_points_wrapper(b: int, c: int, n: int, m: int, k: int, features: Tensor, indices: Tensor, out: Tensor) -> int:
    return gather_points_wrapper(b, c, n, m, features, indices, out)


def group_points_grad_wrapper(
    b: int, c: int, n: int, m: int, k: int, grad: Tensor, indices: Tensor, out: Tensor
) -> int:
    return gather_points_grad_wrapper(b, c, n, m, grad, indices, out)


@native
def three_nn_wrapper(b: int, n: int, m: int, unknown: Tensor, known: Tensor, squares: Tensor, indices: Tensor) -> None:
    squares[:], indices[:] = operators.three_nn(unknown, known)


@native
def three_interpolate_wrapper(
    b: int, c: int, m: int, n: int, features: Tensor, indices: Tensor, weights: Tensor, out: Tensor
) -> None:
    out.copy_(operators.interpolated(features, indices, weights))


@native
def three_interpolate_grad_wrapper(
    b: int, c: int, n: int, m: int, grad: Tensor, indices: Tensor, weights: Tensor, out: Tensor
) -> None:
    out += operators.three_interpolate_grad(grad, indices, weights, m)


farthest_point_sampling_wrapper = furthest_point_sampling_wrapper
