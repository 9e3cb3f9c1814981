"""Products of sparse matrices, which Paddle has for the GPU alone, and copies of sparse tensors."""

from __future__ import annotations

from typing import Any

import paddle

from ....accounting import errors, policy
from ....patching.patches import Patches
from ...common.stubs import Function
from ..compat import ops
from ..core.places import CPUPlace
from ..core.stubs import EagerStubs


def install(patches: Patches) -> None:
    stubs = EagerStubs(patches, ops, "gpu", "paddle.sparse")
    stand_ins: dict[str, Function] = {"matmul": _matmul, "mv": _mv, "addmm": _addmm}
    for name, stand_in in stand_ins.items():
        patches.wrap(ops, f"sparse_{name}", stubs.wrapper("kernel", name, stand_in), optional=True)


def copy_of(x: Any) -> Any:
    """Paddle's own copy takes any tensor for a dense one, and aborts."""
    with policy.already_counted():
        values = x.values().detach().clone()
        if x.is_sparse_csr():
            return paddle.sparse.sparse_csr_tensor(x.crows(), x.cols(), values, x.shape, place=CPUPlace())
        return paddle.sparse.sparse_coo_tensor(x.indices(), values, x.shape, place=CPUPlace())


def _entries(x: Any) -> tuple[Any, Any, Any]:
    """Rows, columns and values, with the matrices of a batch laid along one diagonal."""
    if x.is_sparse_csr():
        if paddle.is_grad_enabled() and not (x.stop_gradient or x.is_leaf):
            raise errors.unsupported("The gradient of a CSR matrix in a product", "Use the COO format.")
        with paddle.no_grad():
            x = x.to_sparse_coo(x.ndim)
    *batch, rows, columns = x.indices().astype("int64").unbind()
    matrix = 0
    for index, length in zip(batch, x.shape):
        matrix = matrix * length + index
    return matrix * x.shape[-2] + rows, matrix * x.shape[-1] + columns, x.values()


def _matmul(x: Any, y: Any) -> Any:
    if y.is_sparse():
        raise errors.unsupported("paddle.sparse.matmul of two sparse matrices", "Give it y.to_dense().")
    if x.shape[:-2] != y.shape[:-2] or y.ndim < 2 or x.shape[-1] != y.shape[-2]:
        raise ValueError(f"matrices of shapes {x.shape} and {y.shape} cannot be multiplied")
    rows, columns, values = _entries(x)
    result = paddle.zeros([*x.shape[:-1], y.shape[-1]], y.dtype)
    if not x.nnz():
        return result
    products = paddle.gather(y.flatten(0, -2), columns) * values.unsqueeze(1)
    return paddle.scatter_nd_add(result.flatten(0, -2), rows.unsqueeze(1), products).reshape(result.shape)


def _mv(x: Any, vector: Any) -> Any:
    return _matmul(x, vector.unsqueeze(1)).squeeze(1)


def _addmm(addend: Any, x: Any, y: Any, beta: float, alpha: float) -> Any:
    return alpha * _matmul(x, y) + beta * addend
