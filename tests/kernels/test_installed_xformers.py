import functools

import flash_attn
import pytest
import torch
from xformers import ops
from xformers.ops.fmha import attn_bias as masks

import forcecpu
from tests.kernels.helpers import close, randn, with_gradients


def by_definition(q, k, v, bias=0, scale=None):
    scores = torch.einsum("bq...f,bk...f->b...qk", q, k) * (scale or q.shape[-1] ** -0.5)
    return torch.einsum("b...qk,bk...f->bq...f", (scores + bias).softmax(-1), v)


def inputs(batch, *heads, queries=5):
    return randn(batch, queries, *heads, 8), randn(batch, 7, *heads, 8), randn(batch, 7, *heads, 4)


def test_every_layout_with_a_scale_and_a_learnt_bias():
    for heads in ((), (3,), (2, 3)):
        tensors = (*inputs(2, *heads), randn(2, *heads, 5, 7))
        for given in (tensors[:3], tensors):
            functions = (ops.memory_efficient_attention, by_definition)
            close(*(with_gradients(functools.partial(function, scale=0.3), *given) for function in functions))
        assert ops.memory_efficient_attention(*tensors).is_contiguous()


def test_masks_are_what_xformers_says_that_they_are():
    blocks = masks.BlockDiagonalMask.from_seqlens([2, 3], [3, 4])
    for mask in (
        masks.LowerTriangularMask(),
        masks.LowerTriangularMask().add_bias(randn(1, 3, 5, 7)),
        masks.LowerTriangularFromBottomRightMask(),
        masks.LocalAttentionFromBottomRightMask(1, 2),
        blocks,
        blocks.make_causal(),
        blocks.make_causal_from_bottomright(),
        blocks.make_local_attention(2),
    ):
        tensors, bias = inputs(1, 3), mask.materialize((1, 3, 5, 7), torch.float64)
        actual = with_gradients(functools.partial(ops.memory_efficient_attention, attn_bias=mask), *tensors)
        close(actual, with_gradients(functools.partial(by_definition, bias=bias), *tensors))


def test_half_inputs_a_chosen_operator_and_autocast():
    tensors = [tensor.half().cuda().requires_grad_() for tensor in inputs(2, 3)]
    expected = by_definition(*(tensor.double() for tensor in tensors))
    close(ops.memory_efficient_attention(*tensors, op=ops.MemoryEfficientAttentionFlashAttentionOp), expected.half())
    with torch.autocast("cuda"):
        output = ops.memory_efficient_attention_forward(*tensors, output_dtype=torch.float32)
    close(output, expected.float())
    assert not output.requires_grad


def test_dropout_keeps_the_mean():
    q, v = torch.zeros(1, 200, 1, 8), torch.ones(1, 200, 1, 8)
    output = ops.memory_efficient_attention(q, q, v, p=0.5)
    assert output.std() > 0.03 and abs(output.mean() - 1) < 0.03


def test_inputs_that_xformers_refuses_are_refused():
    q, k, v = inputs(2, 3)
    with pytest.raises(ValueError, match="do not fit"):
        ops.memory_efficient_attention(q, k[:1], v[:1])
    with pytest.raises(ValueError, match="one dtype"):
        ops.memory_efficient_attention(q.float(), k, v)
    with pytest.raises(ValueError, match="a batch of 1"):
        ops.memory_efficient_attention(q, k, v, masks.BlockDiagonalMask.from_seqlens([2, 3], [3, 4]))


def test_indexing():
    index, tensors = torch.tensor([3, 0]), (randn(4, 2, 3), randn(2, 2, 3), randn(3))
    close(
        with_gradients(lambda x, source, scaling: ops.scaled_index_add(x + 0, index, source, scaling, 0.5), *tensors),
        with_gradients(lambda x, source, scaling: x.index_add(0, index, source * scaling, alpha=0.5), *tensors),
    )
    assert ops.scaled_index_add(tensors[0], index, tensors[1]) is tensors[0]
    first, second = randn(4, 2), randn(5, 3)
    expected = torch.cat((first[3], first[0], second[3]))
    close(ops.index_select_cat([first, second], [index, index[:1].int()]), expected)


def test_it_imports_beside_the_stand_in_for_flash_attn():
    assert ops.fmha.flash.FLASH_VERSION == flash_attn.__version__
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match=r"flash_attn_2_cuda\.fwd"):
        flash_attn.flash_attn_interface.flash_attn_gpu.fwd()
