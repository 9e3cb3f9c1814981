"""What programs import from flash_attn.bert_padding: moves between padded batches and runs of tokens."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ....introspection import frames, instructions

__all__ = [
    "index_first_axis",
    "index_first_axis_residual",
    "index_put_first_axis",
    "pad_input",
    "unpad_input",
    "unpad_input_for_concatenated_sequences",
]


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    return input.index_select(0, indices)


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return index_first_axis(input, indices), input


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_copy(0, indices.long(), values)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    return index_put_first_axis(hidden_states, indices, batch * seqlen).unflatten(0, (batch, seqlen))


def unpad_input(hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None) -> tuple[Any, ...]:
    present = attention_mask if unused_mask is None else attention_mask + unused_mask
    result = _unpadded(hidden_states, present, present.sum(-1))
    # Release 2.7 added a fifth result, and with no release installed only the caller can say which it expects.
    wants_four = instructions.unpacks(frames.caller()) == 4
    return result if wants_four else (*result, attention_mask.sum(-1, dtype=torch.int32))


def unpad_input_for_concatenated_sequences(hidden_states: Tensor, attention_mask_in_length: Tensor) -> tuple[Any, ...]:
    """Each row of the second argument lists the lengths of the sequences that follow one another in that row."""
    lengths = attention_mask_in_length
    present = torch.arange(lengths.shape[-1]) < lengths.sum(-1, keepdim=True)
    return _unpadded(hidden_states, present, lengths[lengths != 0])


def _unpadded(hidden_states: Tensor, present: Tensor, lengths: Tensor) -> tuple[Any, ...]:
    indices = present.flatten().nonzero()[:, 0]
    bounds = functional.pad(lengths.cumsum(0), (1, 0)).int()
    return index_first_axis(hidden_states.flatten(0, 1), indices), indices, bounds, int(lengths.max())
