"""Stand-ins for the flash and memory-efficient attention kernels. Tensors are [batch, position, head, feature]."""

from __future__ import annotations

from typing import Any

import paddle

from ....accounting import errors
from ....patching.patches import Patches
from ...common.stubs import Function, constant
from .. import compat
from ..compat import ops
from ..core import default_place
from ..core.stubs import Stubs, without_autocast
from ..precision import half


def install(patches: Patches) -> None:
    Stubs(patches, ops, "gpu").kernels(**{name: without_autocast(stand_in) for name, stand_in in STAND_INS.items()})
    patches.redirect(compat.module("nn.functional.flash_attention"), "_select_sdp", _prefer_flash)
    # This function gives a kernel only the cases in which it agrees with the plain version.
    patches.on_import(
        "paddle.nn.functional.sdpa", lambda sdpa: patches.redirect(sdpa, "select_sdp_for_sdpa", constant("math"))
    )


def _prefer_flash(wrapped: Any, _: None, args: Any, kwargs: Any) -> str:
    # Paddle's plain version knows no grouped heads, and aligns a causal mask to the other corner.
    return "flash_attn" if default_place.gpu() and paddle.in_dynamic_mode() else wrapped(*args, **kwargs)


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


def _flash(query: Any, key: Any, value: Any, *options: Any) -> tuple[Any, ...]:
    _, mask, dropout, causal, _, test = compat.flash_options(options)[:6]
    results = attend(query, key, value, mask, None, _is_causal(causal, query, key), 0.0 if test else dropout)
    return (*results, None, None) if compat.HAS_FLASH_2 else results


def _is_causal(causal: bool, query: Any, key: Any) -> bool:
    if causal and not compat.HAS_FLASH_2 and query.shape[1] != key.shape[1]:
        hint = "Its releases align the mask to different corners: use Paddle 2.6 or later."
        raise errors.unsupported("Causal flash attention with more or fewer keys than queries", hint)
    return causal


def _flash_unpadded(query: Any, key: Any, value: Any, query_ends: Any, key_ends: Any, *options: Any) -> tuple[Any, Any]:
    _, mask, _, _, scale, dropout, causal, softmax, test = compat.flash_options(options)[:9]
    if softmax or mask is not None:
        raise errors.unsupported("flash_attn_unpadded with a mask or return_softmax", "Pad the batch instead.")
    rows, columns = query_ends.numpy().tolist(), key_ends.numpy().tolist()
    parts = []
    for top, bottom, left, right in zip(rows, rows[1:], columns, columns[1:]):
        if bottom > top and right > left:
            queries, keys, values = query[None, top:bottom], key[None, left:right], value[None, left:right]
            rate = 0.0 if test else dropout
            parts.append(attend(queries, keys, values, None, scale, _is_causal(causal, queries, keys), rate)[0][0])
        elif bottom > top:
            parts.append(paddle.zeros([bottom - top, query.shape[1], value.shape[2]], query.dtype))
    return paddle.concat(parts), None


def _flashmask(query: Any, key: Any, value: Any, bounds: Any, *options: Any) -> tuple[Any, ...]:
    """`bounds` is [batch, head, key, 1 to 4]: for each key, the ranges of queries from which it is hidden."""
    _, dropout, causal, _, test = options[:5]
    rows, edges = paddle.arange(query.shape[1], dtype="int32")[:, None], bounds.unsqueeze(2).unbind(-1)
    hidden = rows >= edges[0]
    if len(edges) == (2 if causal else 4):
        hidden = hidden & (rows < edges[1])
    if causal:
        hidden = hidden | (paddle.arange(key.shape[1], dtype="int32") > rows + (key.shape[1] - query.shape[1]))
    else:
        hidden = hidden | (rows < edges[1] if len(edges) == 2 else (rows >= edges[2]) & (rows < edges[3]))
    hidden = hidden.astype("float32")
    if hidden.shape[1] > 1:
        hidden = paddle.repeat_interleave(hidden, query.shape[2] // hidden.shape[1], axis=1)
    result, _ = attend(query, key, value, hidden * -1e30, None, False, 0.0 if test else dropout)
    # A query that sees no key gets zeros.
    sees = (1 - hidden.min(-1, keepdim=True)).transpose([0, 2, 1, 3])
    return (_widened(result) * sees).astype(result.dtype), None, None, None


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


STAND_INS: dict[str, Function] = {
    "flash_attn": _flash,
    "flashmask_attention": _flashmask,
    "flash_attn_unpadded": _flash_unpadded,
    "flash_attn_qkvpacked": _flash_packed,
    "flash_attn_varlen_qkvpacked": _flash_packed_unpadded,
    "memory_efficient_attention": _memory_efficient,
}
