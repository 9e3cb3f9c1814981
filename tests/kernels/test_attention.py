import inspect
import itertools
import pickle

import flash_attn
import pytest
import torch
from flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from flash_attn.bert_padding import pad_input, unpad_input, unpad_input_for_concatenated_sequences
from flash_attn.flash_attn_interface import flash_attn_unpadded_func
from flash_attn.layers.rotary import RotaryEmbedding, apply_rotary_emb

import forcecpu
from tests.kernels.helpers import close, randn, strided, with_gradients


def by_loop(q, k, v, causal=False, window_size=(-1, -1), softmax_scale=None, softcap=0, alibi_slopes=None, shift=None):
    """One query at a time, from the documented definition."""
    shift = k.shape[1] - q.shape[1] if shift is None else shift
    left, right = window_size[0], 0 if causal else window_size[1]
    shared = torch.arange(q.shape[2]) // (q.shape[2] // k.shape[2])
    rows = []
    for i in range(q.shape[1]):
        seen = torch.arange(k.shape[1])
        seen = seen[((left < 0) | (seen >= i + shift - left)) & ((right < 0) | (seen <= i + shift + right))]
        keys, values = k[:, seen][:, :, shared], v[:, seen][:, :, shared]
        scores = (q[:, i, None] * keys).sum(3) * (softmax_scale or q.shape[3] ** -0.5)
        if softcap:
            scores = softcap * (scores / softcap).tanh()
        if alibi_slopes is not None:
            scores = scores - alibi_slopes[..., None, :] * (i + shift - seen).abs()[:, None]
        rows.append((scores.softmax(1)[..., None] * values).sum(1))
    return torch.stack(rows, 1)


def qkv(queries, keys, key_heads=2, batch=2):
    return randn(batch, queries, 4, 8), randn(batch, keys, key_heads, 8), randn(batch, keys, key_heads, 8)


def compare(inputs, **options):
    actual = with_gradients(lambda *tensors: flash_attn_func(*tensors, **options), *inputs)
    close(actual, with_gradients(lambda *tensors: by_loop(*tensors, **options), *inputs))
    assert actual[0].is_contiguous()


def bounds(*lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def test_masks_line_up_at_the_bottom_right():
    shapes, windows = ((5, 5), (2, 6), (6, 2), (1, 4), (3, 0)), ((-1, -1), (2, 1), (0, 0), (-1, 1), (1, -1))
    for (queries, keys), causal, window in itertools.product(shapes, (False, True), windows):
        compare(qkv(queries, keys), causal=causal, window_size=window)


def test_heads_scale_softcap_and_alibi():
    for key_heads in (1, 4):
        compare(qkv(4, 6, key_heads), softmax_scale=0.7, causal=True)
    compare(qkv(4, 6), softcap=0.8, softmax_scale=2.0, window_size=(2, 0))
    compare(qkv(4, 6), alibi_slopes=torch.rand(4))
    compare(qkv(6, 4), alibi_slopes=torch.rand(2, 4), causal=True)


def test_long_sequences_go_in_blocks():
    inputs = qkv(530, 560, batch=1)
    close(flash_attn_func(*inputs, window_size=(20, 3)), by_loop(*inputs, window_size=(20, 3)))


def test_half_non_contiguous_and_empty_inputs():
    for dtype in (torch.float16, torch.bfloat16):
        inputs = [strided(tensor.to(dtype)) for tensor in qkv(5, 7)]
        expected = by_loop(*(tensor.double() for tensor in inputs), causal=True).to(dtype)
        close(flash_attn_func(*inputs, causal=True), expected)
        with torch.autocast("cuda"):
            close(flash_attn_func(*inputs, causal=True), expected)
    assert flash_attn_func(*qkv(0, 3), causal=True).shape == (2, 0, 4, 8)
    assert flash_attn_func(*qkv(3, 3, batch=0), causal=True).shape == (0, 3, 4, 8)


def test_dropout_drops_and_rescales():
    q, k, _ = qkv(200, 1, 4)
    for window in ((-1, -1), (500, 500)):
        output = flash_attn_func(q, k, torch.ones_like(k), 0.5, window_size=window)
        assert output.unique().tolist() == [0, 2]


def test_log_sum_exp():
    q, k, v = qkv(3, 5, 4)
    output, lse, _ = flash_attn_func(q, k, v, return_attn_probs=True)
    close((output, lse), (by_loop(q, k, v), (torch.einsum("bqhd,bkhd->bhqk", q, k) / 8**0.5).logsumexp(3).float()))
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="return_attn_probs with dropout"):
        flash_attn_func(q, k, v, 0.1, return_attn_probs=True)


def test_variable_lengths():
    queries, keys = (3, 0, 5, 1, 2), (4, 2, 2, 6, 0)
    lengths = (bounds(*queries), bounds(*keys), 5, 6)
    inputs = [tensor[0] for tensor in qkv(sum(queries), sum(keys))]

    def one_by_one(q, k, v, **options):
        parts = zip(q[None].split(queries, 1), k[None].split(keys, 1), v[None].split(keys, 1))
        return torch.cat([by_loop(*part, causal=True, **options)[0] for part in parts if part[0].numel()])

    actual = with_gradients(lambda *tensors: flash_attn_varlen_func(*tensors, *lengths, causal=True), *inputs)
    close(actual, with_gradients(one_by_one, *inputs))
    close(flash_attn_unpadded_func(*inputs, *lengths, 0.0, causal=True), one_by_one(*inputs, shift=0))
    with pytest.raises(RuntimeError, match="cu_seqlens must rise"):
        flash_attn_varlen_func(*inputs, bounds(99), bounds(3), 99, 3)


def test_packed_forms():
    q, k, v = qkv(5, 5, 4)
    packed, expected, both = torch.stack((q, k, v), 2), by_loop(q, k, v, causal=True), bounds(5, 5)
    close(flash_attn.flash_attn_qkvpacked_func(packed, 0.0, None, True), expected)
    close(flash_attn.flash_attn_kvpacked_func(q, kv=packed[:, :, 1:], causal=True), expected)
    tokens, expected = packed.flatten(0, 1), expected.flatten(0, 1)
    close(flash_attn.flash_attn_varlen_qkvpacked_func(tokens, cu_seqlens=both, max_seqlen=5, causal=True), expected)
    close(
        flash_attn.flash_attn_varlen_kvpacked_func(tokens[:, 0], tokens[:, 1:], both, both, 5, 5, causal=True), expected
    )
    assert "window_size" in inspect.signature(flash_attn.flash_attn_qkvpacked_func).parameters


def test_caches_plain_and_paged():
    q, k, v = qkv(2, 8)
    lengths = torch.tensor([3, 6], dtype=torch.int32)
    new = [torch.stack((tensor[0, 3:5], tensor[1, 6:8])) for tensor in (k, v)]
    expected = torch.cat([by_loop(q[i, None], k[i, None, :n], v[i, None, :n], True) for i, n in enumerate((5, 8))])
    stale = [tensor.masked_fill((torch.arange(8) >= lengths[:, None])[..., None, None], torch.nan) for tensor in (k, v)]
    table = torch.tensor([[3, 2], [1, 0]], dtype=torch.int32)
    paged = [tensor.view(4, 4, 2, 8).flip(0) for tensor in stale]
    close(flash_attn_with_kvcache(q, *paged, *new, cache_seqlens=lengths, block_table=table, causal=True), expected)
    varlen = flash_attn_varlen_func(
        q.flatten(0, 1), *paged, bounds(2, 2), bounds(5, 8), 2, 8, causal=True, block_table=table
    )
    close(varlen, expected.flatten(0, 1))
    swapped, order = [tensor.flip(0) for tensor in stale], torch.tensor([1, 0], dtype=torch.int32)
    close(
        flash_attn_with_kvcache(q, *swapped, *new, cache_seqlens=lengths, cache_batch_idx=order, causal=True), expected
    )
    close(swapped[0][0], k[1])
    close(flash_attn_with_kvcache(q, k, v, cache_leftpad=torch.tensor([2, 2])), by_loop(q, k[:, 2:], v[:, 2:]))
    with pytest.raises(RuntimeError, match="room for only 8"):
        flash_attn_with_kvcache(q, k, v, *new, cache_seqlens=7)


def turned(x, angles, interleaved):
    """Rotation as complex multiplication. `angles` is (length, pairs)."""
    pairs, result = angles.shape[1], x.clone()
    real, imaginary = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    )
    product = torch.complex(x[..., real], x[..., imaginary]) * torch.exp(1j * angles)[:, None]
    result[..., real], result[..., imaginary] = product.real, product.imag
    return result


def test_rotary_embeddings():
    x, angles = randn(2, 5, 3, 8), randn(9, 3)
    tables = (angles.cos(), angles.sin())
    for interleaved, inplace in itertools.product((False, True), repeat=2):
        actual = with_gradients(lambda x, a=interleaved, b=inplace: apply_rotary_emb(x * 1, *tables, a, b, 2), x)
        close(actual, with_gradients(lambda x, a=interleaved: turned(x, angles[2:7], a), x))
    tokens = x.flatten(0, 1).clone()
    apply_rotary_emb(
        tokens, *tables, inplace=True, seqlen_offsets=torch.tensor([0, 4]), cu_seqlens=bounds(5, 5), max_seqlen=5
    )
    close(tokens, torch.cat((turned(x[0], angles[:5], False), turned(x[1], angles[4:], False))))
    q, k, v = qkv(2, 5)
    cache = k.clone()
    output = flash_attn_with_kvcache(q, cache, v.clone(), k[:, 3:], v[:, 3:], *tables, cache_seqlens=3, causal=True)
    close(
        (cache[:, 3:], output),
        (turned(k[:, 3:], angles[3:5], True), by_loop(turned(q, angles[3:5], True), cache, v, True)),
    )


def test_the_rotary_layer():
    packed = randn(2, 5, 3, 4, 8)
    angles = torch.arange(1.0, 6)[:, None].double() / 100 ** (torch.arange(0, 8, 2) / 8)

    def expected(packed):
        q, k, v = packed.unbind(2)
        return torch.stack((turned(q, angles, False), turned(k, angles, False), v), 2)

    layer, tolerance = RotaryEmbedding(8, base=100), {"atol": 1e-5, "rtol": 1e-5}
    close(
        with_gradients(lambda x: layer(x * 1, seqlen_offset=1), packed), with_gradients(expected, packed), **tolerance
    )
    q, kv = layer(packed[:, :, 0].clone(), packed[:, :, 1:].clone(), 1)
    close(torch.cat((q[:, :, None], kv), 2), expected(packed), **tolerance)
    close(layer(packed.flatten(2, 3).clone(), None, 1, None, 4), expected(packed).flatten(2, 3), **tolerance)
    # xPos scales queries and keys in opposite directions, so their product at one position is unchanged.
    scaled = RotaryEmbedding(8, scale_base=2)(packed.clone())
    close((scaled[:, :, 0] * scaled[:, :, 1]).sum(-1), (packed[:, :, 0] * packed[:, :, 1]).sum(-1), **tolerance)
    assert not torch.allclose(scaled[:, :, 0].norm(), packed[:, :, 0].norm())


def test_padding_helpers_in_both_releases_forms():
    x, mask = randn(2, 4, 3), torch.tensor([[0, 1, 1, 1], [1, 1, 0, 0]])
    tokens, indices, cumulative, longest = unpad_input(x, mask)
    assert (indices.tolist(), cumulative.tolist(), cumulative.dtype, longest) == (
        [1, 2, 3, 4, 5],
        [0, 3, 5],
        torch.int32,
        3,
    )
    _, _, _, _, used = unpad_input(x, mask)
    assert used.tolist() == [3, 2]
    close(pad_input(tokens, indices, 2, 4), x * mask[..., None])
    _, indices, cumulative, _ = unpad_input_for_concatenated_sequences(x, torch.tensor([[1, 2, 0, 0], [4, 0, 0, 0]]))
    assert (indices.tolist(), cumulative.tolist()) == ([0, 1, 2, 4, 5, 6, 7], [0, 1, 3, 7])


def test_a_pickle_names_flash_attn_and_not_forcecpu():
    from flash_attn import flash_attn_func
    from flash_attn.bert_padding import unpad_input
    from flash_attn.layers.rotary import RotaryEmbedding

    saved = pickle.dumps((flash_attn_func, unpad_input, RotaryEmbedding(8)))
    assert b"forcecpu" not in saved and type(pickle.loads(saved)[2]) is RotaryEmbedding
