"""Stand-ins for the flash and memory-efficient attention kernels. Tensors are [batch, position, head, feature]."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import paddle
from paddle import _C_ops

from ....accounting import errors, policy
from ....patching.patches import Patches
from ..core import default_place
from ..core.reporting import report
from ..precision import half

Function = Callable[..., Any]


def install(patches: Patches) -> None:
    for name, stand_in in _STAND_INS.items():
        patches.around(_C_ops, name, _standing_in(name, stand_in), optional=True)
    patches.around(sys.modules["paddle.nn.functional.flash_attention"], "_select_sdp", _preferring_flash)
    patches.on_import(
        "paddle.nn.functional.sdpa", lambda module: patches.around(module, "select_sdp_for_sdpa", _preferring_math)
    )


def _standing_in(name: str, stand_in: Function) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def kernel(*args: Any) -> Any:
            if not report("kernel", f"paddle._C_ops.{name}", "gpu", explicit=False):
                return original(*args)
            with policy.already_counted(), paddle.amp.auto_cast(enable=False):
                return stand_in(*args)

        return kernel

    return make


def _preferring_flash(original: Function) -> Function:
    # Paddle's plain version knows no grouped heads, and aligns a causal mask to the other corner.
    def select(head_dim: int) -> str:
        on_gpu = policy.redirecting and default_place.gpu() and paddle.in_dynamic_mode()
        return "flash_attn" if on_gpu else original(head_dim)

    return select


def _preferring_math(original: Function) -> Function:
    # This function gives a kernel only the cases in which it agrees with the plain version.
    return lambda parameters: "math" if policy.redirecting else original(parameters)


def attend(query: Any, key: Any, value: Any, mask: Any, scale: float | None, causal: bool, dropout: float) -> Any:
    """The result, and the attention weights."""
    dtype = query.dtype
    query, key, value = (_widened(tensor).transpose([0, 2, 1, 3]) for tensor in (query, key, value))
    group = query.shape[1] // key.shape[1]
    if group > 1:
        key, value = (paddle.repeat_interleave(tensor, group, axis=1) for tensor in (key, value))
    scores = paddle.matmul(query, key, transpose_y=True) * (query.shape[-1] ** -0.5 if scale is None else scale)
    queries, keys = scores.shape[-2:]
    if mask is not None:
        scores = scores + _widened(mask)
    if causal:
        # The last query sees every key.
        scores = scores + paddle.triu(paddle.full([queries, keys], -1e30, scores.dtype), keys - queries + 1)
    weights = paddle.nn.functional.softmax(scores)
    if causal and queries > keys:
        weights = weights * (paddle.arange(queries) >= queries - keys).astype(weights.dtype).unsqueeze(1)
    if dropout:
        weights = paddle.nn.functional.dropout(weights, dropout)
    return paddle.matmul(weights, value).transpose([0, 2, 1, 3]).astype(dtype), weights.astype(dtype)


def _widened(tensor: Any) -> Any:
    return tensor.astype("float32") if half.holds_half(tensor) else tensor


def _flash(
    query: Any,
    key: Any,
    value: Any,
    seed: Any,
    mask: Any,
    dropout: float,
    causal: bool,
    softmax: bool,
    test: bool,
    *_: Any,
) -> tuple[Any, ...]:
    return (*attend(query, key, value, mask, None, causal, 0.0 if test else dropout), None, None)


def _flash_unpadded(query: Any, key: Any, value: Any, query_ends: Any, key_ends: Any, *options: Any) -> tuple[Any, Any]:
    _, mask, _, _, scale, dropout, causal, softmax, test = options[:9]
    if softmax or mask is not None:
        raise errors.unsupported("flash_attn_unpadded with a mask or return_softmax", "Pad the batch instead.")
    rows, columns = query_ends.tolist(), key_ends.tolist()
    parts = []
    for top, bottom, left, right in zip(rows, rows[1:], columns, columns[1:]):
        if bottom > top and right > left:
            queries, keys, values = query[None, top:bottom], key[None, left:right], value[None, left:right]
            parts.append(attend(queries, keys, values, None, scale, causal, 0.0 if test else dropout)[0][0])
        elif bottom > top:
            parts.append(paddle.zeros([bottom - top, query.shape[1], value.shape[2]], query.dtype))
    return paddle.concat(parts), None


def _unpack(packed: Any) -> tuple[Any, Any, Any]:
    """Splits [..., queries per key + 2, key head, feature]."""
    *outer, parts, heads, features = packed.shape
    query = packed[..., : parts - 2, :, :].reshape([*outer, (parts - 2) * heads, features])
    return query, packed[..., parts - 2, :, :], packed[..., parts - 1, :, :]


def _flash_packed(packed: Any, *options: Any) -> tuple[Any, ...]:
    return _flash(*_unpack(packed), *options)


def _flash_packed_unpadded(packed: Any, query_ends: Any, key_ends: Any, *options: Any) -> tuple[Any, Any]:
    if not options[-1]:
        return _flash_unpadded(*_unpack(packed), query_ends, key_ends, *options)
    # Each sequence is padded to the longest, in the input and in the result.
    longest, ends = int(options[2]), query_ends.tolist()
    lengths = [end - start for start, end in zip(ends, ends[1:])]
    rows = paddle.to_tensor([index * longest + row for index, length in enumerate(lengths) for row in range(length)])
    result, _ = _flash_unpadded(*_unpack(paddle.gather(packed, rows)), query_ends, key_ends, *options)
    return paddle.scatter(paddle.zeros([packed.shape[0], *result.shape[1:]], result.dtype), rows, result), None


def _memory_efficient(query: Any, key: Any, value: Any, bias: Any, *options: Any) -> tuple[Any, ...]:
    starts, causal, dropout, scale, test = options[0], *options[-4:]
    if starts is not None:
        raise errors.unsupported("memory_efficient_attention with a block-diagonal mask", "Pass a dense mask instead.")
    if causal:
        # This kernel aligns its mask to the first query.
        above = paddle.triu(paddle.full([query.shape[1], key.shape[1]], -1e30), 1)
        bias = above if bias is None else _widened(bias) + above
    result, _ = attend(query, key, value, bias, None if scale < 0 else scale, False, 0.0 if test else dropout)
    return result, None, None


_STAND_INS: dict[str, Function] = {
    "flash_attn": _flash,
    "flash_attn_unpadded": _flash_unpadded,
    "flash_attn_qkvpacked": _flash_packed,
    "flash_attn_varlen_qkvpacked": _flash_packed_unpadded,
    "memory_efficient_attention": _memory_efficient,
}
