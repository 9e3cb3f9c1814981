"""Stand-ins for the fused norms and the fused halves of a transformer layer."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.nn import functional

from ....accounting import errors
from ...common.stubs import Function
from .. import compat
from ..precision import half


def _plus(x: Any, addend: Any) -> Any:
    return x if addend is None else x + addend.astype(x.dtype)


def _normalised(x: Any, weight: Any, bias: Any, epsilon: float, axis: int = -1, centre: bool = True) -> list[Any]:
    """The result, and each row's mean and variance."""
    rows = (x.astype("float32") if half.holds_half(x) else x).flatten(axis)
    mean = rows.mean(-1, keepdim=True)
    rows = rows - mean if centre else rows
    variance = (rows * rows).mean(-1, keepdim=True)
    rows = rows * paddle.rsqrt(variance + epsilon)
    if weight is not None:
        rows = rows * weight.flatten().astype(rows.dtype)
    result = _plus(rows, None if bias is None else bias.flatten())
    return [result.reshape(x.shape).astype(x.dtype), mean, variance]


def _check_options(api: str, quant_scale: float, bias: Any, residual: Any) -> None:
    if quant_scale > 0:
        raise errors.unsupported(f"{api} with a quant_scale", "Run the model without quantisation.")
    if bias is not None and residual is None:
        raise errors.unsupported(f"{api} with a bias and no residual", "Add the bias before the call.")


def _outputs(result: Any, total: Any, residual: Any, *statistics: Any) -> Any:
    if compat.NORMS_RETURN_ALL:
        return (result, None if residual is None else total, *statistics)
    return result if residual is None else (result, total)


def rms_norm(
    x: Any,
    norm_weight: Any,
    norm_bias: Any,
    epsilon: float,
    begin_norm_axis: int = 1,
    bias: Any = None,
    residual: Any = None,
    quant_scale: float = -1,
    *_: Any,
    **__: Any,
) -> Any:
    _check_options("fused_rms_norm", quant_scale, bias, residual)
    total = x if residual is None else _plus(x + residual, bias)
    result, _mean, variance = _normalised(total, norm_weight, norm_bias, epsilon, begin_norm_axis, centre=False)
    return _outputs(result, total, residual, paddle.rsqrt(variance + epsilon).squeeze(-1))


def rms_norm_ext(x: Any, scale: Any, epsilon: float = 1e-5, name: Any = None) -> tuple[Any, Any]:
    """The result has the dtype of `scale`, and the inverse deviations are one flat vector."""
    with paddle.amp.auto_cast(enable=False):
        wide = x.astype("float32") if half.holds_half(x) else x
        result, _mean, variance = _normalised(wide, scale, None, epsilon, centre=False)
        return result.astype(scale.dtype), paddle.rsqrt(variance + epsilon).flatten()


def layer_norm(
    x: Any,
    norm_weight: Any,
    norm_bias: Any,
    epsilon: float,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    bias: Any = None,
    residual: Any = None,
    quant_scale: float = -1,
    *_: Any,
    **__: Any,
) -> Any:
    _check_options("fused_layer_norm", quant_scale, bias, residual)
    total = x if residual is None else _plus(x + residual * residual_alpha, bias)
    result, mean, variance = _normalised(total, norm_weight, norm_bias, epsilon, begin_norm_axis)
    if norm_weight is None and norm_bias is None:
        # Without parameters the kernel only adds.
        result = total
    return _outputs(result, total, residual, mean.flatten(), variance.flatten())


def bias_dropout_residual_layer_norm(
    x: Any,
    residual: Any,
    bias: Any = None,
    ln_scale: Any = None,
    ln_bias: Any = None,
    dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: Any = None,
) -> Any:
    dropped = functional.dropout(_plus(x, bias), dropout_rate, training=training, mode=mode)
    return _normalised(_plus(dropped, residual), ln_scale, ln_bias, ln_epsilon)[0]


def _refuse_splitting(api: str, ring_id: int) -> None:
    if ring_id != -1:
        raise errors.unsupported(f"{api} across ranks", "Switch the fused path off in the model's settings.")


def feedforward(
    x: Any,
    linear1_weight: Any,
    linear2_weight: Any,
    linear1_bias: Any = None,
    linear2_bias: Any = None,
    ln1_scale: Any = None,
    ln1_bias: Any = None,
    ln2_scale: Any = None,
    ln2_bias: Any = None,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    activation: str = "relu",
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    pre_layer_norm: bool = False,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    name: Any = None,
) -> Any:
    _refuse_splitting("fused_feedforward", ring_id)
    hidden = _normalised(x, ln1_scale, ln1_bias, ln1_epsilon)[0] if pre_layer_norm else x
    hidden = getattr(functional, activation)(_plus(hidden @ linear1_weight, linear1_bias))
    hidden = functional.dropout(hidden, dropout1_rate, training=training, mode=mode)
    result = functional.dropout(
        _plus(hidden @ linear2_weight, linear2_bias), dropout2_rate, training=training, mode=mode
    )
    result = _plus(result, x if add_residual else None)
    return result if pre_layer_norm else _normalised(result, ln2_scale, ln2_bias, ln2_epsilon)[0]


def multi_head_attention(
    x: Any,
    qkv_weight: Any,
    linear_weight: Any,
    pre_layer_norm: bool = False,
    pre_ln_scale: Any = None,
    pre_ln_bias: Any = None,
    ln_scale: Any = None,
    ln_bias: Any = None,
    pre_ln_epsilon: float = 1e-5,
    qkv_bias: Any = None,
    linear_bias: Any = None,
    cache_kv: Any = None,
    attn_mask: Any = None,
    dropout_rate: float = 0.5,
    attn_dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    name: Any = None,
) -> Any:
    _refuse_splitting("fused_multi_head_attention", ring_id)
    hidden = _normalised(x, pre_ln_scale, pre_ln_bias, pre_ln_epsilon)[0] if pre_layer_norm else x
    if not transpose_qkv_wb:
        num_heads, qkv_weight = qkv_weight.shape[1], qkv_weight.flatten(0, 2).T
    packed = _plus(hidden @ qkv_weight, None if qkv_bias is None else qkv_bias.flatten())
    query, key, value = packed.reshape([0, 0, 3, num_heads, -1]).transpose([2, 0, 3, 1, 4]).unbind()
    if cache_kv is not None:
        key, value = paddle.concat([cache_kv[0], key], 2), paddle.concat([cache_kv[1], value], 2)
    scores = _plus(paddle.matmul(query * query.shape[-1] ** -0.5, key, transpose_y=True), attn_mask)
    weights = functional.dropout(functional.softmax(scores), attn_dropout_rate, training=training, mode=mode)
    result = _plus((weights @ value).transpose([0, 2, 1, 3]).flatten(2) @ linear_weight, linear_bias)
    result = _plus(functional.dropout(result, dropout_rate, training=training, mode=mode), x if add_residual else None)
    if not pre_layer_norm:
        result = _normalised(result, ln_scale, ln_bias, ln_epsilon)[0]
    return result if cache_kv is None else (result, paddle.stack([key, value]))


STAND_INS: dict[str, Function] = {
    "fused_rms_norm": rms_norm,
    "fused_rms_norm_ext": rms_norm_ext,
    "fused_layer_norm": layer_norm,
    "fused_bias_dropout_residual_layer_norm": bias_dropout_residual_layer_norm,
    "fused_feedforward": feedforward,
    "fused_multi_head_attention": multi_head_attention,
}
