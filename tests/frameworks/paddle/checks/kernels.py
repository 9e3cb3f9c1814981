"""Stand-ins for kernels that Paddle has only for accelerators, against their definitions in NumPy."""

import importlib

import numpy as np
import paddle
from paddle.incubate.nn import functional as fused
from tools import close, paddle_3_only, raises

import forcecpu

flash = importlib.import_module("paddle.nn.functional.flash_attention")
random = np.random.default_rng(0)


def attention(query, key, value, causal=False, mask=0.0, scale=None):
    """For one sequence, [position, head, feature]."""
    result = np.zeros(query.shape)
    for row, head in np.ndindex(query.shape[:2]):
        shared = head // (query.shape[1] // key.shape[1])
        seen = row + len(key) - len(query) + 1 if causal else len(key)
        scores = key[:seen, shared] @ query[row, head] * (scale or query.shape[-1] ** -0.5)
        weights = np.exp(scores + np.broadcast_to(mask, (len(query), len(key)))[row, :seen])
        result[row, head] = weights / weights.sum() @ value[:seen, shared]
    return result


def upload(*arrays, dtype="float16"):
    paddle.set_device("gpu")
    return [paddle.to_tensor(array, dtype, stop_gradient=False) for array in arrays]


def check_flash_attention_with_grouped_heads_and_a_longer_key():
    arrays = [random.normal(size=shape) for shape in ((1, 3, 4, 8), (1, 5, 2, 8), (1, 5, 2, 8))]
    for causal in (False, True):
        query, key, value = upload(*arrays)
        result, _ = flash.flash_attention(query, key, value, causal=causal)
        assert result.dtype == paddle.float16
        close(result[0], attention(*(array[0] for array in arrays), causal), 5e-3)
        result.sum().backward()
        # Each query's weights add up to one.
        close(value.grad.astype("float32").sum(1), np.full((1, 2, 8), 6.0), 5e-3)
    assert any(attempt.kind == "kernel" for attempt in forcecpu.attempts())


def check_attention_with_a_mask():
    *arrays, mask = [random.normal(size=shape) for shape in [(1, 3, 2, 8)] * 3 + [(1, 1, 3, 3)]]
    result = paddle.nn.functional.scaled_dot_product_attention(*upload(*arrays, mask))
    close(result[0], attention(*(array[0] for array in arrays), mask=mask[0, 0]), 5e-3)


def check_attention_over_sequences_of_different_lengths():
    arrays = random.normal(size=(3, 5, 2, 8))
    ends = paddle.to_tensor([0, 2, 5], "int32")
    result, _ = flash.flash_attn_unpadded(*upload(*arrays), ends, ends, 3, 3, 0.5, causal=True)
    parts = [attention(*part, True, scale=0.5) for part in (arrays[:, :2], arrays[:, 2:])]
    close(result, np.concatenate(parts), 5e-3)


@paddle_3_only
def check_packed_attention():
    packed = random.normal(size=(2, 3, 3, 2, 8))
    result, _ = flash.flash_attn_qkvpacked(*upload(packed))
    close(result, [attention(*sequence.swapaxes(0, 1)) for sequence in packed], 5e-3)
    ends = paddle.to_tensor([0, 2, 5], "int32")
    result, _ = flash.flash_attn_varlen_qkvpacked(*upload(packed.reshape(6, 3, 2, 8)), ends, ends, 3, 3, 8**-0.5)
    close(result[:2], attention(*packed[0, :2].swapaxes(0, 1)), 5e-3)
    close(result[3:], attention(*packed[1].swapaxes(0, 1)), 5e-3)


def check_memory_efficient_attention():
    from paddle.incubate.nn.attn_bias import LowerTriangularMask
    from paddle.incubate.nn.memory_efficient_attention import memory_efficient_attention

    arrays = random.normal(size=(3, 1, 3, 2, 8))
    close(memory_efficient_attention(*upload(*arrays), LowerTriangularMask())[0], attention(*arrays[:, 0], True), 5e-3)


def check_fused_layers():
    arrays = [random.normal(size=shape) for shape in ((2, 3), (3, 4), (4,))]
    x, weight, bias = upload(*arrays, dtype="float32")
    expected = arrays[0] @ arrays[1] + arrays[2]
    close(fused.fused_linear(x, weight, bias), expected)
    close(fused.fused_linear_activation(x, weight, bias, activation="relu"), expected.clip(0))
    close(fused.fused_dropout_add(x, x, training=False), arrays[0] * 2)
    close(paddle.incubate.softmax_mask_fuse_upper_triangle(paddle.ones([1, 1, 2, 2]))[0, 0], [[1, 0], [0.5, 0.5]])


def check_rotary_embedding_turns_each_pair_by_its_angle():
    array = random.normal(size=(1, 3, 2, 4))
    angles = np.outer(np.arange(3), [1, 0.01])
    turns = np.exp(1j * angles)[None, :, None]
    (query,) = upload(array, dtype="float32")
    close(fused.fused_rotary_position_embedding(query)[0], (array.view(complex) * turns).view(float))

    sin, cos = upload(np.tile(np.sin(angles), 2), np.tile(np.cos(angles), 2), dtype="float32")
    backwards = paddle.to_tensor([[2, 1, 0]])
    result = fused.fused_rotary_position_embedding(query, query, None, sin, cos, backwards, False)[1]
    expected = (array[..., :2] + 1j * array[..., 2:]) * turns[:, ::-1]
    close(result, np.concatenate([expected.real, expected.imag], -1))


def check_a_kernel_without_a_stand_in_names_itself_and_the_line():
    (x,) = upload(np.ones((1, 2, 8)))
    with raises(RuntimeError, "fused_bias_dropout_residual_layer_norm", __file__, "switch the fused path off"):
        fused.fused_bias_dropout_residual_layer_norm(x, x)


def check_sync_batch_norm_on_one_rank_is_batch_norm():
    (x,) = upload(random.normal(size=(4, 2, 3)), dtype="float32")
    synced, plain = paddle.nn.SyncBatchNorm(2), paddle.nn.BatchNorm1D(2)
    close(synced(x), plain(x))
    synced.eval()
    plain.eval()
    close(synced(x), plain(x))
