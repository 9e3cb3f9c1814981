"""Mamba's selective scan: state = exp(delta A) state + delta B u at each position, read out through C.

Sequences are (batch, channels, length). B and C are (channels, states) or (batch, groups, states, length).
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .common import gradients, narrowed, native, require, require_shape, widened

# How many values of the state are held at once, so that they stay in the cache.
_CHUNK = 1 << 18
# The backward pass keeps one state for each chunk.
_LEAST_STEPS = 8


@native
def fwd(
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> list[Tensor]:
    """The result before the gate, the last state at the odd places of (batch, channels, 1, 2 states), and after it."""
    _check(u, delta, a, b, c)
    wide = [None if each is None else widened(each) for each in (u, delta, a, b, c, d, delta_bias)]
    out, state = _scan(delta_softplus, *wide)
    results = [torch.empty_like(delta).copy_(out), state.repeat_interleave(2, 2)[:, :, None]]
    return results if z is None else [*results, torch.empty_like(z).copy_(out * functional.silu(widened(z)))]


@native
def bwd(
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    dout: Tensor,
    x: Tensor | None,
    out: Tensor | None,
    dz: Tensor | None,
    delta_softplus: bool,
    recompute_out_z: bool,
) -> list[Tensor]:
    _check(u, delta, a, b, c)
    gated = []

    def forward(gate: Tensor | None, *leaves: Any) -> Tensor:
        result = _scan(delta_softplus, *leaves)[0]
        gated.append(result if gate is None else result * functional.silu(gate))
        return gated[0]

    inputs = (u, delta, a, b, c, d, delta_bias)
    of_z, *others = gradients(forward, (z, *inputs), dout)
    results = [None if each is None else each.contiguous() for each in narrowed(others, inputs)]
    if z is not None:
        results.append((torch.empty_like(z) if dz is None else dz).copy_(of_z))
    return [*results, gated[0].detach().to(u.dtype)] if recompute_out_z else results


def _check(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
    require(u.dim() == 3 and a.dim() == 2, "u must have 3 dimensions, and A 2")
    batch, channels, length = u.shape
    require(length > 0, "the sequence is empty")
    require_shape("delta", delta, u.shape)
    require_shape("A", a, (channels, a.shape[1]))
    for name, each in (("B", b), ("C", c)):
        varying = (batch, each.shape[1], a.shape[1], length * (1 + a.is_complex()))
        require_shape(name, each, a.shape if each.dim() == 2 else varying)
        require(each.dim() == 2 or channels % each.shape[1] == 0, f"the groups of {name} must divide the channels")


def _scan(softplus: bool, u: Any, delta: Any, a: Any, b: Any, c: Any, d: Any, bias: Any) -> tuple[Tensor, Tensor]:
    delta = delta if bias is None else delta + bias[:, None]
    delta = functional.softplus(delta) if softplus else delta
    steps, inputs = (each.permute(2, 0, 1).contiguous() for each in (delta, delta * u))
    out, state = _Scan.apply(a, steps, inputs, *(_by_position(each, a, len(steps)) for each in (b, c)))
    out = out.permute(1, 2, 0)
    return out if d is None else torch.addcmul(out, u, d[:, None]), state


def _by_position(weights: Tensor, a: Tensor, length: int) -> Tensor:
    """B or C as (length, batch, groups, 1, states). A constant one has a group for each channel."""
    if weights.dim() == 2:
        return weights[:, None].expand(length, 1, -1, -1, -1)
    if a.is_complex():
        weights = torch.complex(weights[..., 0::2], weights[..., 1::2])
    return weights.permute(3, 0, 1, 2).contiguous()[:, :, :, None]


class _Scan(torch.autograd.Function):
    """Goes through the positions in chunks, each of which is computed again for its gradient."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, *sequences: Tensor) -> tuple[Tensor, Tensor]:
        state = a.new_zeros(sequences[0].shape[1], *a.shape)
        size = max(_CHUNK // max(state.numel(), 1), _LEAST_STEPS)
        ctx.a, ctx.chunks, outputs = a, [], []
        for chunk in zip(*(each.split(size) for each in sequences)):
            if any(ctx.needs_input_grad):
                ctx.chunks.append((state, *chunk))
            output, state = _advance(a, state, *chunk)
            outputs.append(output)
        return torch.cat(outputs), state

    @staticmethod
    def backward(ctx: Any, grad: Tensor, of_state: Tensor) -> tuple[Tensor, ...]:
        of_a, parts = torch.zeros_like(ctx.a), []
        grads = grad.contiguous().split(len(ctx.chunks[0][1]))
        for chunk, part in zip(reversed(ctx.chunks), reversed(grads)):
            share, of_state, *of_sequences = gradients(_advance, (ctx.a, *chunk), part, of_state)
            of_a += share
            parts.append(of_sequences)
        return (of_a, *map(torch.cat, zip(*reversed(parts))))


def _advance(a: Tensor, state: Tensor, steps: Tensor, inputs: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    outer = steps.shape[:2]
    drives = (inputs.view(*outer, b.shape[2], -1, 1) * b).flatten(2, 3)
    states = _Recurrence.apply((steps[..., None] * a).exp_(), drives, state)
    output = (states.view(*outer, c.shape[2], -1, a.shape[1]) * c).sum(-1).flatten(2)
    # A complex state stands for itself and its conjugate.
    return 2 * output.real if a.is_complex() else output, states[-1].clone()


class _Recurrence(torch.autograd.Function):
    """states[t] = decays[t] * states[t - 1] + drives[t]. Its gradient is the same recurrence, run backwards."""

    @staticmethod
    def forward(ctx: Any, decays: Tensor, drives: Tensor, first: Tensor) -> Tensor:
        states, state = torch.empty_like(decays), first
        for decay, drive, out in zip(decays.unbind(), drives.unbind(), states.unbind()):
            state = torch.addcmul(drive, decay, state, out=out)
        ctx.save_for_backward(decays, states, first)
        return states

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        decays, states, first = (each.conj() for each in ctx.saved_tensors)
        totals = grad.clone()
        rows, factors = totals.unbind(), decays.unbind()
        for position in range(len(rows) - 1, 0, -1):
            rows[position - 1].addcmul_(factors[position], rows[position])
        return torch.cat((first[None], states[:-1])).mul_(totals), totals, factors[0] * rows[0]
