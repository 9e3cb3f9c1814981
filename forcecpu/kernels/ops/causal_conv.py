"""causal_conv1d: each channel of (batch, channels, length) is filtered over its latest few positions.

The first functions are the package's. Those that end in `_kernel` are its extension's, whose arguments have changed
from release to release, and are told apart by their number.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .common import narrowed, native, require, require_shape, widened
from .portable import without_autocast


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    with without_autocast():
        out, final = _convolve(x, weight, bias, initial_states, seq_idx, _is_silu(activation))
    if not return_final_states:
        return out.to(x.dtype)
    final = final.to(x.dtype).clone()
    if final_states_out is not None:
        final_states_out.detach().copy_(final.detach())
    return out.to(x.dtype), final


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    return update(x, conv_state, weight, bias, _is_silu(activation), cache_seqlens, conv_state_indices)


@native
def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    final_states_out: Tensor | None,
    silu_activation: bool,
    out: Tensor | None = None,
) -> Tensor:
    result, final = _convolve(x, weight, bias, initial_states, seq_idx, silu_activation)
    if final_states_out is not None:
        final_states_out.copy_(final)
    return (torch.empty_like(x) if out is None else out).copy_(result)


@native
def backward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dout: Tensor,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    dfinal_states: Tensor | None,
    dx: Tensor | None,
    return_dinitial_states: bool,
    silu_activation: bool,
) -> list[Any]:
    grad, wide, length, past = widened(dout), widened(weight), x.shape[2], weight.shape[1] - 1
    joined = _joined(x, initial_states, past)
    if silu_activation:
        inner = _filter(joined, weight, bias, seq_idx, False)
        gate = inner.sigmoid()
        grad = inner.addcmul_(inner, gate, value=-1).add_(1).mul_(gate).mul_(grad)
    if seq_idx is not None:
        grad = grad.masked_fill(seq_idx[:, None] < 0, 0)
    of_joined, of_taps = torch.zeros_like(joined), []
    for tap in range(past + 1):
        share = grad if seq_idx is None else grad.masked_fill(_is_foreign(seq_idx, past - tap), 0)
        of_joined[:, :, tap : tap + length].addcmul_(share, wide[:, tap, None])
        of_taps.append((share * joined[:, :, tap : tap + length]).sum((0, 2)))
    if dfinal_states is not None:
        of_joined[:, :, length:] += dfinal_states
    of_states, of_x = of_joined.split((past, length), 2)
    found = (torch.stack(of_taps, 1), grad.sum((0, 2)), of_states)
    of_weight, of_bias, of_states = narrowed(found, (weight, bias, x))
    dx = (torch.empty_like(x) if dx is None else dx).copy_(of_x)
    return [dx, of_weight, of_bias, of_states if return_dinitial_states else None]


@native
def update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    silu_activation: bool,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """Goes on from `conv_state` and adds `x` to it. With `cache_seqlens` it is a ring, and they are where it ends."""
    if conv_state_indices is not None:
        # A negative index marks padding.
        out, real = torch.zeros_like(x), conv_state_indices >= 0
        rows, ends = conv_state_indices[real].long(), None if cache_seqlens is None else cache_seqlens[real]
        states = conv_state[rows]
        out[real] = update(x[real], states, weight, bias, silu_activation, ends)
        conv_state[rows] = states
        return out
    new = x if x.dim() == 3 else x[:, :, None]
    kept, length, past = conv_state.shape[2], new.shape[2], weight.shape[1] - 1
    require(kept >= past, f"conv_state must hold at least {past} positions")
    if cache_seqlens is None:
        joined = torch.cat((conv_state, new), 2)
        conv_state.copy_(joined[:, :, length:])
    else:
        places = ((cache_seqlens[:, None, None] + torch.arange(-kept, length)) % kept).expand(-1, x.shape[1], -1)
        joined = torch.cat((conv_state.gather(2, places[:, :, :kept]), new), 2)
        conv_state.scatter_(2, places[:, :, length:], joined[:, :, length:])
    out = _filter(widened(joined[:, :, kept - past :]), weight, bias, None, silu_activation)
    return out.to(x.dtype).reshape(x.shape)


def forward_kernel(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor | None:
    *optional, silu = _one_of(rest, 1, 2, 4, 5)
    out = optional.pop(2) if len(optional) == 4 else None
    result = forward(x, weight, bias, *[*optional, None, None, None][:3], silu, out)
    return result if out is None else None


def backward_kernel(x: Tensor, weight: Tensor, bias: Tensor | None, dout: Tensor, *rest: Any) -> list[Any] | None:
    if len(_one_of(rest, 2, 3, 6, 8)) == 8:
        *inputs, dx, of_weight, of_bias, of_states, silu = rest
        # These two buffers are float32, and are added to.
        wide = [None if each is None else widened(each) for each in (weight, bias)]
        results = backward(x, *wide, dout, *inputs, dx, of_states is not None, silu)
        totals = [None if each is None else each + more for each, more in zip((of_weight, of_bias), results[1:])]
        return _deliver([of_weight, of_bias, of_states], [*totals, results[3]])
    if len(rest) == 6:
        return backward(x, weight, bias, dout, *rest)
    seq_idx, dx, silu = (None, *rest)[-3:]
    return backward(x, weight, bias, dout, seq_idx, None, None, dx, False, silu)[:3]


def update_kernel(x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor | None:
    if len(_one_of(rest, 1, 2, 3, 4)) == 4:
        return _deliver(rest[:1], [update(x, conv_state, weight, bias, *rest[1:])])
    return update(x, conv_state, weight, bias, *rest)


def _one_of(arguments: tuple[Any, ...], *counts: int) -> tuple[Any, ...]:
    if len(arguments) not in counts:
        raise TypeError("no release of causal_conv1d gives this kernel that number of arguments")
    return arguments


@native
def _deliver(buffers: Any, results: Any) -> None:
    for buffer, result in zip(buffers, results):
        if buffer is not None:
            buffer.copy_(result)


def _is_silu(activation: str | None) -> bool:
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"the activation is None, 'silu' or 'swish', not {activation!r}")
    return activation is not None


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, before: Tensor | None, seq_idx: Tensor | None, silu: bool
) -> tuple[Tensor, Tensor]:
    """The result, and the last positions, from which a later call can go on."""
    require(x.dim() == 3 and weight.dim() == 2, "x must have 3 dimensions, and weight 2")
    require_shape("weight", weight, (x.shape[1], weight.shape[1]))
    past = weight.shape[1] - 1
    if before is None and seq_idx is None and x.shape[2] >= past:
        # The convolution pads for itself, which saves a copy.
        return _filter(widened(x), weight, bias, None, silu, past), widened(x[:, :, x.shape[2] - past :])
    joined = _joined(x, before, past)
    return _filter(joined, weight, bias, seq_idx, silu), joined[:, :, x.shape[2] :]


def _joined(x: Tensor, before: Tensor | None, past: int) -> Tensor:
    if before is None:
        return functional.pad(widened(x), (past, 0))
    require_shape("initial_states", before, (*x.shape[:2], past))
    return torch.cat((widened(before), widened(x)), 2)


def _is_foreign(seq_idx: Tensor, back: int) -> Tensor:
    """Whether the position `back` places earlier belongs to another sequence."""
    return (functional.pad(seq_idx, (back, 0), value=-1)[:, : seq_idx.shape[1]] != seq_idx)[:, None]


def _filter(
    joined: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None, silu: bool, padding: int = 0
) -> Tensor:
    width = weight.shape[1]
    length, weight = joined.shape[2] + padding - width + 1, weight.to(joined.dtype)
    bias = None if bias is None else bias.to(joined.dtype)
    if seq_idx is None and not torch.is_grad_enabled():
        # A few passes in place are faster than a convolution of this width.
        out = joined[:, :, -length:] * weight[:, -1:]
        for tap in range(width - 1):
            skipped = max(padding - tap, 0)
            first = tap - padding + skipped
            out[:, :, skipped:].addcmul_(joined[:, :, first : first + length - skipped], weight[:, tap, None])
        out = out if bias is None else out.add_(bias[:, None])
    elif seq_idx is None:
        out = functional.conv1d(joined, weight[:, None], bias, padding=padding, groups=len(weight))[:, :, :length]
    else:
        out = joined.new_zeros(()) if bias is None else bias[:, None]
        for tap in range(width):
            seen = joined[:, :, tap : tap + length].masked_fill(_is_foreign(seq_idx, width - 1 - tap), 0)
            out = out + seen * weight[:, tap, None]
        # A negative number marks padding.
        out = out.masked_fill(seq_idx[:, None] < 0, 0)
    return functional.silu(out) if silu else out
