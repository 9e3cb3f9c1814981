"""Half precision keeps its dtype, agrees with float32, and is computed in float32 where that is faster."""

import copy
import itertools
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import forcecpu
from forcecpu.frameworks.torch.precision import hardware

HALVES = (torch.float16, torch.bfloat16)
native_dtypes = hardware.native_dtypes


@pytest.fixture(autouse=True)
def through_float32(monkeypatch):
    """The float32 route is what is tested, also on a CPU that would not take it."""
    monkeypatch.setattr(hardware, "native_dtypes", frozenset)
    torch.manual_seed(0)


def intercepted(name="mm"):
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "BackendSelect")


def close(got, expected, dtype, roundings=2):
    assert got.dtype is dtype and got.shape == expected.shape, (got.dtype, got.shape)
    error = (got.float() - expected).abs().max() / expected.abs().max()
    assert error <= roundings * torch.finfo(dtype).eps, error


def random(*shape, dtype):
    return torch.randn(*shape).to("cuda", dtype)


def operand_types(action, name):
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        action()
    return {event.dtypes()[0] for event in profile.kineto_results.events() if name in event.name()}


def test_nothing_is_installed_for_float32():
    torch.ones(2).cuda()
    assert not intercepted()


@pytest.mark.parametrize("dtype", HALVES)
def test_a_cpu_branch_in_half_is_computed_in_float32_too(dtype):
    net, images = nn.Conv2d(3, 4, 3), torch.randn(1, 3, 8, 8)
    expected = net(images)
    net, images = net.to(dtype), images.to(dtype)
    close(net(images), expected, dtype, roundings=4)
    assert "float" in operand_types(lambda: net(images), "convolution") and forcecpu.attempts() == []


def test_float32_products_go_past_the_kernels_for_half_and_leave_no_trace():
    random(1, dtype=torch.half)
    left, right = torch.randn(2, 3, 4), torch.randn(5, 4).t()
    result = left.cuda().transpose(0, 1) @ right.cuda()
    assert torch.equal(result.cpu(), left.transpose(0, 1) @ right) and result.get_device() == 0
    with pytest.raises(RuntimeError, match="shapes"):
        right.cuda() @ right.cuda()
    assert torch.empty(1, device="meta").is_meta


def test_each_way_into_half_is_noticed():
    ways = (
        lambda: torch.ones(1).half().cuda(),
        lambda: torch.ones(1).cuda().half(),
        lambda: torch.ones(1).cuda().bfloat16(),
        lambda: torch.ones(1).cuda().to(torch.half),
        lambda: torch.ones(1).cuda().type(torch.half),
        lambda: torch.ones(1, dtype=torch.half, device="cuda"),
        lambda: (x := torch.ones(1).cuda(), torch.ones(1, dtype=torch.half, device=x.device)),
        lambda: nn.Linear(1, 1).half().cuda(),
        lambda: nn.Linear(1, 1).cuda().half(),
        lambda: nn.Linear(1, 1).to("cuda", torch.bfloat16),
        lambda: (torch.ones(1).cuda(), torch.set_default_dtype(torch.half), torch.set_default_dtype(torch.float32)),
    )
    for way in ways:
        forcecpu.disable()
        assert not intercepted()
        forcecpu.enable()
        way()
        assert intercepted(), way.__code__.co_firstlineno


def test_products_of_every_layout_and_size():
    for threads, dtype, rows, (inner, columns) in itertools.product((2, 1), HALVES, (1, 3, 40), ((7, 5), (700, 1602))):
        torch.set_num_threads(threads)
        bias = random(columns, dtype=dtype)
        lefts = (random(rows, inner, dtype=dtype), random(inner, rows, dtype=dtype).t())
        wide = random(inner, 2 * columns, dtype=dtype)
        rights = (wide[:, ::2], wide[:, columns:].contiguous(), wide[:, :columns].t().contiguous().t())
        for left, right in itertools.product(lefts, rights):
            expected = left.float() @ right.float()
            close(left @ right, expected, dtype)
            close(torch.addmm(bias, left, right), expected + bias, dtype)
        close(torch.addmm(bias, left, right, beta=2, alpha=0.5), expected / 2 + 2 * bias, dtype)
        for out in (left.new_empty(0), left.new_empty(rows, columns)):
            assert torch.mm(left, right, out=out) is out
            close(out, expected, dtype)
        close(out.zero_().addmm_(left, right), expected, dtype)


def test_long_sums_are_kept_in_float32():
    for dtype, rows in itertools.product(HALVES, (1, 3, 8)):
        left, right = torch.ones(rows, 8192).to("cuda", dtype), torch.ones(8192, 4).to("cuda", dtype)
        assert (left @ right).eq(8192).all() and (left @ right.t().contiguous().t()).eq(8192).all()


def test_results_do_not_share_memory():
    left, right = random(200, 200, dtype=torch.half), random(200, 200, dtype=torch.half)
    first = left @ right
    kept = first.clone()
    right @ left
    assert torch.equal(first, kept)
    (left[:1].requires_grad_() @ right).relu_().sum().backward()


def test_layers_forward_and_backward():
    layers = (
        (nn.Conv2d(4, 6, 3, groups=2), (2, 4, 48, 48)),
        (nn.ConvTranspose1d(4, 6, 3, stride=2), (2, 4, 9)),
        (nn.Conv3d(2, 3, 2), (1, 2, 4, 4, 4)),
        (nn.Linear(16, 8), (3, 5, 16)),
        (nn.LSTM(8, 8, 2, bidirectional=True), (5, 2, 8)),
        (nn.GRU(8, 8), (5, 2, 8)),
        (nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu"), (5, 2, 16)),
        (nn.AvgPool3d(2), (1, 2, 4, 4, 4)),
    )
    for dtype, (layer, shape) in itertools.product(HALVES, layers):
        reduced = copy.deepcopy(layer).to("cuda", dtype)
        x = random(*shape, dtype=dtype).requires_grad_()
        outcomes = []
        for model, given in ((reduced, x), (copy.deepcopy(reduced).float(), x.detach().float().requires_grad_())):
            y = model(given)
            y = y[0] if isinstance(y, tuple) else y
            weights = torch.linspace(-1, 1, y.numel()).view(y.shape).cos()
            outcomes.append((y, *torch.autograd.grad((y * weights).sin().sum(), [given, *model.parameters()][:2])))
        for got, expected in zip(*outcomes):
            close(got, expected, dtype, roundings=12)


def test_convolutions_run_in_float32_in_any_thread_and_mode():
    layer, x = nn.Conv2d(8, 8, 3).half().cuda(), random(2, 8, 40, 40, dtype=torch.half)
    seen = []

    def work():
        with torch.inference_mode():
            seen.append(operand_types(lambda: layer(x), "aten::_convolution"))
        seen.append(operand_types(lambda: layer(x), "aten::_convolution"))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert seen == [{"float"}, {"float"}], seen
    assert layer(x.to(memory_format=torch.channels_last)).is_contiguous(memory_format=torch.channels_last)


def test_max_pooling_is_exact():
    for dtype in HALVES:
        x = random(2, 19, 9, 9, dtype=dtype).round()
        x[0, 0, 0, 0] = float("nan")
        values, indices = F.max_pool2d(x, 3, 2, 1, return_indices=True)
        expected = F.max_pool2d(x.float(), 3, 2, 1, return_indices=True)
        torch.testing.assert_close((values.float(), indices), expected, rtol=0, atol=0, equal_nan=True)
        assert values.is_contiguous()


def test_fused_encoder_with_padding():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval().half().cuda()
    x, padding = random(2, 5, 16, dtype=torch.half), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        assert operand_types(lambda: model(x), "_native_multi_head_attention") == {"float"}
        for mask in (None, padding):
            expected = copy.deepcopy(model).float()(x.float(), src_key_padding_mask=mask)
            close(model(x, src_key_padding_mask=mask), expected, torch.half, roundings=4)


def test_packed_sequences_in_inference_mode():
    layer = nn.LSTM(4, 4).half().cuda()
    packed = nn.utils.rnn.pack_padded_sequence(random(5, 2, 4, dtype=torch.half), [5, 3])
    with torch.inference_mode():
        close(layer(packed)[0].data, copy.deepcopy(layer).float()(packed.float())[0].data, torch.half)


def test_mistakes_raise_torchs_own_errors():
    half, single = random(4, 4, dtype=torch.half), torch.ones(4, 4).cuda()
    with pytest.raises(RuntimeError, match="same dtype"):
        half @ single
    with pytest.raises(RuntimeError, match="same dtype"):
        F.linear(half, single, half[0])
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        half @ half[:3]
    with pytest.raises(RuntimeError, match="type"):
        F.conv1d(half[None], single[..., None])
    with pytest.raises(RuntimeError, match="Low precision"):
        torch.linalg.inv(half)
    with pytest.raises(RuntimeError, match="Unsupported dtype BFloat16"):
        torch.fft.rfft(half.bfloat16())


def test_other_backends_and_transforms_pass_through():
    half = random(4, 4, dtype=torch.half)
    expected = half.float() @ half.float()
    assert (half.to("meta") @ half.to("meta")).is_meta
    close(half.to_sparse() @ half, expected, torch.half)
    close(torch.vmap(torch.mm)(half[None], half[None])[0], expected, torch.half)
    close(torch.jit.trace(torch.mm, (half, half))(half, half), expected, torch.half)
    assert (half[:0] @ half).shape == (0, 4) and (half[:, :0] @ half[:0]).eq(0).all()


def test_out_dtype():
    left, right = torch.full((2, 8), 300.0).half().cuda(), torch.full((8, 2), 300.0).half().cuda()
    assert torch.mm(left, right, out_dtype=torch.float32).eq(720000).all()
    assert torch.baddbmm(torch.ones(1, 2, 2).cuda(), left[None], right[None], torch.float32, beta=3).eq(720003).all()
    with pytest.raises(RuntimeError, match="float64"):
        torch.mm(left, right, out_dtype=torch.float64)


def test_float8_product():
    x = torch.full((16, 16), 2.0, device="cuda").to(torch.float8_e4m3fn)
    scale = torch.tensor(0.5, device="cuda")
    assert torch._scaled_mm(x, x.t(), scale, scale, out_dtype=torch.bfloat16).eq(16).all()


def test_dtypes_that_only_cuda_takes():
    counts = torch.histc(torch.tensor([0, 2, 2, 3], device="cuda"), bins=4, min=0, max=3)
    assert counts.dtype is torch.int64 and counts.tolist() == [1, 0, 2, 1]
    truth = torch.eye(3, device="cuda") > 0
    assert torch.equal(truth.abs(), truth) and truth.trace().item() == 3
    assert torch._softmax(random(4, dtype=torch.half), 0, True).dtype is torch.float32
    assert torch.tensor([1j, float("nan"), 2], device="cuda").nansum().item() == 2 + 1j


def test_lu_without_pivoting():
    for shape in ((4, 4), (2, 3, 5), (2, 5, 3)):
        matrix = torch.randn(shape, dtype=torch.float64, device="cuda", requires_grad=True)
        _, lower, upper = torch.linalg.lu(matrix, pivot=False)
        assert torch.equal(lower, lower.tril()) and torch.equal(upper, upper.triu())
        torch.testing.assert_close(lower @ upper, matrix)
        assert torch.autograd.gradcheck(lambda x: torch.linalg.lu_factor(x, pivot=False)[0], matrix)
    swapped = torch.tensor([[0.0, 1.0], [1.0, 0.0]], device="cuda")
    _, pivots, info = torch.linalg.lu_factor_ex(swapped, pivot=False)
    assert (pivots.tolist(), info.item()) == ([1, 2], 1)
    with pytest.raises(RuntimeError, match="is zero"):
        torch.linalg.lu_factor(swapped, pivot=False)


def test_a_cuda_kernel_called_by_name_is_refused():
    q = random(1, 1, 2, 8, dtype=torch.half)
    flash = torch.ops.aten._scaled_dot_product_flash_attention
    with pytest.raises(RuntimeError, match=r"test_half_arithmetic\.py:"):
        flash(q, q, q)


def test_complex_half():
    signal = random(16, dtype=torch.half).requires_grad_()
    spectrum = torch.fft.rfft(signal)
    assert spectrum.dtype is torch.complex32
    back = torch.fft.irfft((spectrum / 2).sqrt().pow(2) * 2)
    close(back, signal.float(), torch.half, roundings=8)
    back.sum().backward()
    close(signal.grad, torch.ones(16), torch.half, roundings=16)


def test_native_arithmetic_is_chosen_by_capability():
    torch.ops.mkldnn._is_mkldnn_bf16_supported = lambda: True
    hardware._IS_ARM, torch.cpu._is_amx_tile_supported = False, lambda: False
    for has_instructions in (False, True):
        torch.cpu._is_avx512_bf16_supported = lambda answer=has_instructions: answer
        assert (torch.bfloat16 in native_dtypes()) is has_instructions
    forcecpu.disable()
    hardware.native_dtypes = lambda: frozenset([torch.bfloat16])
    forcecpu.enable()
    for dtype, computed_in in ((torch.bfloat16, "c10::BFloat16"), (torch.half, "float")):
        x = random(1, 2, 4, dtype=dtype)
        assert operand_types(lambda x=x: F.conv1d(x, x), "aten::_convolution") == {computed_in}
