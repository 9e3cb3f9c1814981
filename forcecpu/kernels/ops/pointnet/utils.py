"""What programs call in pointnet2_ops.pointnet2_utils, which cannot be installed without the CUDA toolkit."""

from __future__ import annotations

from torch import Tensor

from . import operators

furthest_point_sample = operators.furthest_point_sampling
gather_operation = grouping_operation = operators.gathered
three_interpolate = operators.interpolated


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    return operators.ball_query(new_xyz, xyz, radius, nsample)


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    squares, indices = operators.three_nn(unknown, known)
    return squares.sqrt(), indices
