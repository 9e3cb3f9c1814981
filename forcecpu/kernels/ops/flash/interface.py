"""The functions of flash_attn.flash_attn_interface, with its parameters' names and order."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ....accounting import errors
from ..common import require
from ..portable import lengths_of
from .attention import Options, attend


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = Options(dropout_p, softmax_scale, causal, window_size, softcap, return_attn_probs, _is_before_2_1())
    return _result(*attend(q, k, v, alibi_slopes, options), options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    options = Options(dropout_p, softmax_scale, causal, window_size, softcap, return_attn_probs, _is_before_2_1())
    return _variable_length(q, k, v, cu_seqlens_q, cu_seqlens_k, options, alibi_slopes, block_table)


def flash_attn_unpadded_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float | None = None,
    causal: bool = False,
    return_attn_probs: bool = False,
    deterministic: bool = False,
) -> Any:
    """Release 1's name for variable lengths."""
    if return_attn_probs:
        raise errors.unsupported("return_attn_probs of flash_attn 1", "Its layout is the kernel's own: pass False.")
    options = Options(dropout_p, softmax_scale, causal, (-1, -1), 0.0, False, top_left=True)
    return _variable_length(q, k, v, cu_seqlens_q, cu_seqlens_k, options, None, None)


def _packed(function: Callable[..., Any], packed: str) -> Callable[..., Any]:
    """The variant of `function` that takes "kv" or "qkv" as one tensor. The latter has one set of lengths too."""
    renamed = dict.fromkeys(packed, packed)
    if packed == "qkv":
        renamed.update({f"{name}_{side}": name for name in ("cu_seqlens", "max_seqlen") for side in "qk"})
    separate = inspect.signature(function).parameters
    parameters = {renamed.get(name, name): parameter for name, parameter in separate.items()}
    signature = inspect.Signature([parameter.replace(name=name) for name, parameter in parameters.items()])

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        require(given[packed].shape[-3] == len(packed), f"{packed} must be (..., {len(packed)}, heads, features)")
        arguments = {name: given[renamed.get(name, name)] for name in separate if renamed.get(name, name) in given}
        return function(**{**arguments, **dict(zip(packed, given[packed].unbind(-3)))})

    run.__signature__ = signature  # type: ignore[attr-defined]
    return run


flash_attn_kvpacked_func = _packed(flash_attn_func, "kv")
flash_attn_qkvpacked_func = _packed(flash_attn_func, "qkv")
flash_attn_varlen_kvpacked_func = _packed(flash_attn_varlen_func, "kv")
flash_attn_varlen_qkvpacked_func = _packed(flash_attn_varlen_func, "qkv")
flash_attn_unpadded_kvpacked_func = _packed(flash_attn_unpadded_func, "kv")
flash_attn_unpadded_qkvpacked_func = _packed(flash_attn_unpadded_func, "qkv")


def _variable_length(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_bounds: Tensor,
    key_bounds: Tensor,
    options: Options,
    slopes: Tensor | None,
    block_table: Tensor | None,
) -> Any:
    require(q.dim() == 3, "q must be (tokens, heads, features)")
    require(len(query_bounds) == len(key_bounds) > 1, "cu_seqlens_q and cu_seqlens_k must both have batch + 1 entries")
    if block_table is None:
        keys, values = _sequences(k, key_bounds), _sequences(v, key_bounds)
    else:
        lengths = lengths_of(key_bounds).tolist()
        keys, values = ([t[pages.long()].flatten(0, 1)[:n] for pages, n in zip(block_table, lengths)] for t in (k, v))
    results = []
    for index, sequence in enumerate(zip(_sequences(q, query_bounds), keys, values)):
        own_slopes = slopes[index] if slopes is not None and slopes.dim() == 2 else slopes
        results.append(attend(sequence[0][None], sequence[1][None], sequence[2][None], own_slopes, options))
    # Tokens outside every sequence, which the kernel leaves unwritten, come out as zero.
    spare = (int(query_bounds[0]), len(q) - int(query_bounds[-1]))
    output = functional.pad(torch.cat([result[0][0] for result in results]), (0, 0, 0, 0, *spare))
    return _result(output, functional.pad(torch.cat([result[1][0] for result in results], 1), spare), options)


def _sequences(tokens: Tensor, bounds: Tensor) -> Sequence[Tensor]:
    lengths = [int(bounds[0]), *lengths_of(bounds).tolist(), len(tokens) - int(bounds[-1])]
    require(min(lengths) >= 0, f"cu_seqlens must rise from 0 to at most the {len(tokens)} tokens given")
    return tokens.split(lengths)[1:-1]


def _result(output: Tensor, lse: Tensor, options: Options) -> Any:
    if not options.wants_lse:
        return output
    if options.dropout > 0:
        raise errors.unsupported("return_attn_probs with dropout", "Its layout is the kernel's own: turn either off.")
    return output, lse, output.new_empty(0)


def _is_before_2_1() -> bool:
    return str(getattr(sys.modules.get("flash_attn"), "__version__", "")).startswith("2.0.")
