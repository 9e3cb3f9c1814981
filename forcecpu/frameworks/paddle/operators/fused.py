"""Fused operators that exist only for accelerators: a stand-in for the common ones, a clear error for the rest."""

from __future__ import annotations

import re
from functools import partial
from math import log
from typing import Any

import paddle

from ....accounting import errors
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..compat import legacy_ops, ops
from ..core.stubs import Stubs
from ..precision import half
from . import attention, fused_layers

_SPECIALISED = re.compile(
    r"fused_|flash|fp8_|moe_|.*_attention|.*multihead|llm_|weight_(only|quantize|dequantize)|rms_norm|resnet_|cudnn_"
)


def _linear(x: Any, y: Any, bias: Any, transpose_x: bool, transpose_y: bool, activation: str | None) -> Any:
    result = paddle.matmul(x, y, transpose_x, transpose_y)
    result = result if bias is None else result + bias
    if activation == "gelu":
        # cuBLAS has only the tanh form.
        return paddle.nn.functional.gelu(result, approximate=True)
    return paddle.nn.functional.relu(result) if activation == "relu" else result


def _matmul_bias(
    x: Any, y: Any, bias: Any = None, transpose_x: bool = False, transpose_y: bool = False, name: Any = None
) -> Any:
    return _linear(x, y, bias, transpose_x, transpose_y, None)


def _linear_activation(
    x: Any, y: Any, bias: Any, trans_x: bool = False, trans_y: bool = False, activation: str | None = None
) -> Any:
    return _linear(x, y, bias, trans_x, trans_y, activation)


def _dropout_add(
    x: Any, y: Any, p: float = 0.5, training: bool = True, mode: str = "upscale_in_train", name: Any = None
) -> Any:
    return paddle.nn.functional.dropout(x, p, training=training, mode=mode) + y


def _masked_softmax(x: Any, mask: Any, name: Any = None) -> Any:
    return paddle.nn.functional.softmax(x + mask)


def _causal_softmax(x: Any) -> Any:
    above = paddle.triu(paddle.full(x.shape[-2:], -1e30), 1)
    return paddle.nn.functional.softmax(x.astype("float32") + above).astype(x.dtype)


def _rotary_embedding(
    q: Any,
    k: Any = None,
    v: Any = None,
    sin: Any = None,
    cos: Any = None,
    position_ids: Any = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Any, ...]:
    length, features = q.shape[0 if time_major else 1], q.shape[-1]
    if sin is None or cos is None:
        pairs = (paddle.arange(features) // 2).astype("float32")
        angles = paddle.arange(length, dtype="float32")[:, None] * paddle.exp(
            -2 * pairs / features * log(rotary_emb_base)
        )
        sin, cos = paddle.sin(angles), paddle.cos(angles)
    positions = paddle.arange(length)[None] if position_ids is None else position_ids
    positions = positions.T if time_major else positions
    wide = "float64" if q.dtype == paddle.float64 else "float32"
    sin, cos = (table.reshape([-1, features]).astype(wide)[positions].unsqueeze(2) for table in (sin, cos))

    def rotate(given: Any) -> Any:
        x = given.astype(wide)
        # Paddle calls it "neox" when neighbours are paired, and not the two halves.
        if use_neox_rotary_style:
            turned = paddle.stack([-x[..., 1::2], x[..., 0::2]], -1).flatten(-2)
        else:
            turned = paddle.concat([-x[..., features // 2 :], x[..., : features // 2]], -1)
        return (x * cos + turned * sin).astype(given.dtype)

    return tuple(None if x is None else rotate(x) for x in (q, k, v))


def _auxiliary_loss(*args: Any, **kwargs: Any) -> Any:
    """Paddle has a plain version of this loss, which it keeps for another accelerator."""
    return compat.module("incubate.nn.functional.cal_aux_loss").math_cal_aux_loss(*args, **kwargs)


_STAND_INS: dict[str, dict[str, Function]] = {
    "incubate.nn.functional": {
        "fused_matmul_bias": _matmul_bias,
        "fused_linear_activation": _linear_activation,
        "fused_dropout_add": _dropout_add,
        "fused_rotary_position_embedding": _rotary_embedding,
        "cal_aux_loss": _auxiliary_loss,
        **fused_layers.STAND_INS,
    },
    "incubate": {"softmax_mask_fuse": _masked_softmax, "softmax_mask_fuse_upper_triangle": _causal_softmax},
}


def install(patches: Patches) -> None:
    for module, functions in _STAND_INS.items():
        Stubs(patches, compat.module(module, optional=True), "gpu").kernels(**functions)
    for operators in (ops, legacy_ops):
        for name in filter(_SPECIALISED.match, dir(operators)):
            if operators is legacy_ops or name not in attention.STAND_INS:
                patches.redirect(operators, name, partial(_explain, name))


def _explain(name: str, wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    try:
        return wrapped(*args, **kwargs)
    except (RuntimeError, NotImplementedError, ValueError) as error:
        # Half precision is met further out, by trying again in float32.
        if not half.lacks_kernel(error) or compat.WRONG_DTYPE in str(error):
            raise
        hint = "Paddle has this kernel for accelerators only: switch the fused path off in the model's settings."
        raise errors.unsupported(f"Paddle's operator {name}", hint) from error
