"""Stand-ins for kernels that Paddle has only for accelerators, against their definitions in NumPy."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle.incubate.nn import functional as fused
from paddle.utils.cpp_extension import load

import forcecpu
from tests.paddle.helpers import close, paddle_3_only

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


def test_flash_attention_with_grouped_heads_and_a_longer_key():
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


def test_attention_with_a_mask():
    *arrays, mask = [random.normal(size=shape) for shape in [(1, 3, 2, 8)] * 3 + [(1, 1, 3, 3)]]
    result = paddle.nn.functional.scaled_dot_product_attention(*upload(*arrays, mask))
    close(result[0], attention(*(array[0] for array in arrays), mask=mask[0, 0]), 5e-3)


def test_attention_over_sequences_of_different_lengths():
    arrays = random.normal(size=(3, 5, 2, 8))
    ends = paddle.to_tensor([0, 2, 5], "int32")
    result, _ = flash.flash_attn_unpadded(*upload(*arrays), ends, ends, 3, 3, 0.5, causal=True)
    parts = [attention(*part, True, scale=0.5) for part in (arrays[:, :2], arrays[:, 2:])]
    close(result, np.concatenate(parts), 5e-3)


@paddle_3_only
def test_packed_attention():
    packed = random.normal(size=(2, 3, 3, 2, 8))
    result, _ = flash.flash_attn_qkvpacked(*upload(packed))
    close(result, [attention(*sequence.swapaxes(0, 1)) for sequence in packed], 5e-3)
    ends = paddle.to_tensor([0, 2, 5], "int32")
    result, _ = flash.flash_attn_varlen_qkvpacked(*upload(packed.reshape(6, 3, 2, 8)), ends, ends, 3, 3, 8**-0.5)
    close(result[:2], attention(*packed[0, :2].swapaxes(0, 1)), 5e-3)
    close(result[3:], attention(*packed[1].swapaxes(0, 1)), 5e-3)


def test_memory_efficient_attention():
    from paddle.incubate.nn.attn_bias import LowerTriangularMask
    from paddle.incubate.nn.memory_efficient_attention import memory_efficient_attention

    arrays = random.normal(size=(3, 1, 3, 2, 8))
    close(memory_efficient_attention(*upload(*arrays), LowerTriangularMask())[0], attention(*arrays[:, 0], True), 5e-3)


def test_fused_layers():
    arrays = [random.normal(size=shape) for shape in ((2, 3), (3, 4), (4,))]
    x, weight, bias = upload(*arrays, dtype="float32")
    expected = arrays[0] @ arrays[1] + arrays[2]
    close(fused.fused_linear(x, weight, bias), expected)
    close(fused.fused_linear_activation(x, weight, bias, activation="relu"), expected.clip(0))
    close(fused.fused_dropout_add(x, x, training=False), arrays[0] * 2)
    close(paddle.incubate.softmax_mask_fuse_upper_triangle(paddle.ones([1, 1, 2, 2]))[0, 0], [[1, 0], [0.5, 0.5]])


def test_rotary_embedding_turns_each_pair_by_its_angle():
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


def test_a_kernel_without_a_stand_in_names_itself_and_the_line():
    (x,) = upload(np.ones((1, 2, 8)))
    with pytest.raises(RuntimeError, match="weight_dequantize") as caught:
        paddle.nn.quant.weight_dequantize(x[0].tile([32, 8]).astype("int8"), paddle.ones([64]), out_dtype="float32")
    assert __file__ in str(caught.value) and "switch the fused path off" in str(caught.value)


def test_sync_batch_norm_on_one_rank_is_batch_norm():
    (x,) = upload(random.normal(size=(4, 2, 3)), dtype="float32")
    synced, plain = paddle.nn.SyncBatchNorm(2), paddle.nn.BatchNorm1D(2)
    close(synced(x), plain(x))
    synced.eval()
    plain.eval()
    close(synced(x), plain(x))


def normalised(x, centre=True):
    x = x - x.mean(-1, keepdims=True) if centre else x
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)


def test_fused_norms():
    x, residual, weight, bias = values = [random.normal(size=shape) for shape in ((2, 8), (2, 8), 8, 8)]
    given, added, scale, shift = upload(*values, dtype="float32")
    result, total = fused.fused_rms_norm(given, scale, None, 1e-5, 1, bias=shift, residual=added)[:2]
    close(total, x + residual + bias)
    close(result, normalised(x + residual + bias, centre=False) * weight)
    result = fused.fused_layer_norm(given, scale, shift, 1e-5, 0.5, residual=added)[0]
    close(result, normalised(x + residual / 2) * weight + bias)
    result = fused.fused_bias_dropout_residual_layer_norm(given, added, shift, scale, training=False)
    close(result, normalised(x + residual + bias) * weight)


def test_the_fused_encoder_layer_is_the_plain_one():
    x, mask = upload(random.normal(size=(2, 3, 8)), random.normal(size=(2, 2, 3, 3)), dtype="float32")
    for before in (False, True):
        plain = paddle.nn.TransformerEncoderLayer(8, 2, 16, 0.0, normalize_before=before)
        layer = paddle.incubate.nn.FusedTransformerEncoderLayer(8, 2, 16, 0.0, normalize_before=before)
        heads = plain.self_attn
        packed = paddle.stack([part.weight.T for part in (heads.q_proj, heads.k_proj, heads.v_proj)])
        layer.fused_attn.qkv_weight.set_value(packed.reshape([3, 2, 4, 8]))
        layer.fused_attn.linear_weight.set_value(heads.out_proj.weight)
        layer.ffn._linear1_weight.set_value(plain.linear1.weight)
        layer.ffn._linear2_weight.set_value(plain.linear2.weight)
        close(layer(x, mask), plain(x, mask), 1e-4)


def test_sparse_products_and_their_gradients():
    matrix = random.normal(size=(2, 3, 4)) * (random.random((2, 3, 4)) < 0.5)
    other = random.normal(size=(2, 4, 2))
    dense, y = upload(matrix, other, dtype="float32")
    for x in (dense.to_sparse_coo(3), dense.to_sparse_csr()):
        close(paddle.sparse.matmul(x, y), matrix @ other)
    close(paddle.sparse.mv(dense[0].to_sparse_csr(), y[0, :, 0]), matrix[0] @ other[0, :, 0])
    close(paddle.sparse.addmm(paddle.ones([2, 3, 2]), x, y, 2.0, 3.0), 2 + 3 * matrix @ other)
    dense.stop_gradient = y.stop_gradient = False
    paddle.sparse.matmul(dense.to_sparse_coo(3), y).sum().backward()
    close(y.grad, matrix.transpose(0, 2, 1) @ np.ones((2, 3, 2)))
    close(dense.grad, (np.ones((2, 3, 2)) @ other.transpose(0, 2, 1)) * (matrix != 0))


def test_margin_cross_entropy():
    cosines = random.uniform(-0.9, 0.9, (2, 3))
    scores = cosines.copy()
    scores[[0, 1], [2, 0]] = np.cos(1.1 * np.arccos(cosines[[0, 1], [2, 0]]) + 0.5) - 0.2
    softmax = np.exp(8 * scores) / np.exp(8 * scores).sum(1, keepdims=True)
    (logits,) = upload(cosines, dtype="float32")
    loss, result = paddle.nn.functional.margin_cross_entropy(
        logits, paddle.to_tensor([2, 0]), 1.1, 0.5, 0.2, 8.0, return_softmax=True
    )
    close(result, softmax)
    close(loss, -np.log(softmax[[0, 1], [2, 0]]).mean())


def test_top_p_sampling_draws_from_the_likeliest_classes():
    paddle.seed(0)
    probabilities, top_p = upload(np.tile([0.1, 0.3, 0.6], (2000, 1)), np.full(2000, 0.8), dtype="float32")
    scores, ids = paddle.tensor.top_p_sampling(probabilities, top_p)
    close(np.bincount(ids.numpy()[:, 0], minlength=3) / 2000, [0, 0.25, 0.75], 0.03)
    close(scores, np.array([0.1, 0.3, 0.6])[ids.numpy()])


@paddle_3_only
def test_the_fused_norm_and_swiglu_of_a_vision_language_model_in_a_thread():
    def block():
        paddle.set_device("gpu")
        normed = fused.fused_rms_norm_ext(paddle.full([1, 2, 64], 3.0, "bfloat16"), paddle.ones([64], "bfloat16"), 1e-6)
        return fused.swiglu(normed[0], normed[0])

    with ThreadPoolExecutor(1) as pool:
        out = pool.submit(block).result()
    assert out.dtype == paddle.bfloat16 and abs(out.astype("float32").mean().item() - 0.731) < 0.01
    rows, weights = random.normal(size=(2, 3, 8)), random.normal(size=8)
    x, scale = upload(rows, weights, dtype="float32")
    result, inverse = fused.fused_rms_norm_ext(x, scale, 0.1)
    expected = ((rows**2).mean(-1, keepdims=True) + 0.1) ** -0.5
    close(result, rows * expected * weights, 1e-5)
    close(inverse, expected.flatten(), 1e-5)
    result.sum().backward()
    close(scale.grad, (rows * expected).sum((0, 1)), 1e-5)
    assert fused.fused_rms_norm_ext(x.astype("bfloat16"), scale)[0].dtype == paddle.float32


@paddle_3_only
def test_the_loss_that_balances_experts():
    chances, counts = random.random((6, 3)), np.array([1, 2, 3])
    (gates,) = upload(chances, dtype="float32")
    loss, length, _ = fused.cal_aux_loss(gates, paddle.to_tensor(counts), None, None, 3, False, 1, 1e-6)
    close(loss, 3 * (chances.mean(0) * counts / 6).sum(), 1e-5)
    assert length.item() == 6


@paddle_3_only
@pytest.mark.parametrize(("causal", "count"), [(True, 1), (True, 2), (False, 2), (False, 4)])
def test_attention_with_ranges_of_hidden_rows(causal, count):
    arrays = [random.normal(size=(1, 6, heads, 8)) for heads in (4, 2, 2)]
    # For each key, two rows below the diagonal and two above it.
    below, above = (
        [np.sort(random.integers(*span(key), 2)) for key in range(6)]
        for span in (lambda key: (key + 1, 7), lambda key: (0, key + 1))
    )
    bounds = np.concatenate([below, above], 1)[:, {1: [0], 2: [0, 1] if causal else [0, 3], 4: [0, 1, 2, 3]}[count]]
    mask, has_ends = np.zeros((6, 6)), count == (2 if causal else 4)
    for key, ((first, last), (top, bottom)) in enumerate(zip(below, above)):
        mask[first : last if has_ends else 6, key] = -np.inf
        mask[top * has_ends : bottom * (not causal), key] = -np.inf
    result = flash.flashmask_attention(*upload(*arrays), paddle.to_tensor(bounds[None, None], "int32"), causal=causal)
    close(result[0], attention(*(array[0] for array in arrays), causal, mask), 5e-3)


def test_cuda_sources_are_not_built_and_stop_only_their_callers(tmp_path):
    host, kernel = tmp_path / "same.cc", tmp_path / "same_kernel.cu"
    host.write_text('PD_BUILD_OP(same).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Same));')
    kernel.write_text("__global__ void nothing() {}")
    # In a thread, since the harness's own handlers would count as a fallback.
    with ThreadPoolExecutor(1) as pool:
        operators = pool.submit(load, "box_ops", [str(kernel), str(host)], build_directory=str(tmp_path)).result()
    paddle.set_device("gpu")
    assert paddle.ones([3]).sum().item() == 3 and hasattr(operators, "same")
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match=r"box_ops\.same.* with paddle operators"):
        operators.same(paddle.ones([3]))
    forcecpu.register_kernel("box_ops.same", paddle.sum)
    assert operators.same(paddle.ones([3])).item() == 3
    assert ("paddle", "box_ops.same") in [(attempt.framework, attempt.api) for attempt in forcecpu.attempts()]
    try:
        operators = load("optional", [str(kernel)])
    except Exception:
        operators = None
    assert operators is None
