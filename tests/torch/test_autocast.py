"""Autocast, GradScaler and attention back ends in a program that uses the GPU."""

import threading
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import forcecpu

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def early():
    """What a script sets up at its top, before the first upload."""
    scaler = torch.amp.GradScaler("cuda")
    scaler.load_state_dict({**torch.amp.GradScaler("cpu").state_dict(), "scale": 8.0})

    @torch.autocast("cuda", dtype=torch.bfloat16)
    def square(x):
        return x @ x

    torch.manual_seed(0)
    return types.SimpleNamespace(scaler=scaler, square=square)


def ones(*shape):
    return torch.ones(*shape or (4, 4), device="cuda")


def test_the_first_upload_may_come_inside_a_region():
    torch.backends.cuda.enable_math_sdp(False)
    with torch.autocast("cuda"):
        with torch.autocast("cuda", enabled=False):
            x = ones()
            assert (x @ x).dtype is torch.float32
        assert (x @ x).dtype is torch.float16
    assert (x @ x).dtype is torch.float32 and not torch.is_autocast_enabled()


def test_what_was_set_up_early_takes_effect(early):
    torch.backends.cuda.enable_math_sdp(False)
    assert early.square(ones()).dtype is torch.bfloat16
    assert early.scaler.scale(ones(1)).item() == 8.0
    q = ones(1, 2, 8)
    assert not torch.backends.cuda.math_sdp_enabled() and F.scaled_dot_product_attention(q, q, q).eq(1).all()
    torch.backends.cuda.enable_math_sdp(True)
    assert torch.backends.cuda.math_sdp_enabled()


def test_spellings():
    x = ones()
    regions = [torch.cuda.amp.autocast(), torch.amp.autocast(device_type="cuda")]
    for region in regions + [torch.autocast(name) for name in ("cuda:0", "mps", "xpu", "npu")]:
        with region:
            assert (x @ x).dtype is torch.float16
            assert torch.is_autocast_enabled() and torch.is_autocast_enabled(x.device.type)
            assert torch.get_autocast_dtype("cuda") is torch.get_autocast_dtype(x.device.type) is torch.float16
        assert torch.get_autocast_dtype("cpu") is torch.bfloat16 and not torch.is_autocast_enabled("cpu")
    torch.set_autocast_enabled(True)
    assert (x @ x).dtype is torch.float16
    torch.set_autocast_enabled(False)
    assert (x @ x).dtype is torch.float32


def test_leaving_by_the_tensors_own_device_type():
    x = ones()
    with torch.autocast("cuda"):
        with torch.autocast(x.device.type, enabled=False):
            assert (x @ x).dtype is torch.float32 and not torch.is_autocast_enabled()
        assert (x @ x).dtype is torch.float16 and torch.is_autocast_enabled()


def test_entering_by_the_tensors_own_device_type():
    x = ones()
    with torch.autocast(x.device.type, dtype=torch.bfloat16):
        half = torch.einsum("ij,jk", x, x)
        assert (half.dtype, half.softmax(0).dtype) == (torch.bfloat16, torch.float32)
        assert torch.fft.rfft(half).dtype is torch.complex64


def test_a_region_belongs_to_its_thread_and_survives_errors():
    x, seen = ones(), []
    with torch.autocast("cuda"):
        thread = threading.Thread(target=lambda: seen.append((x @ x).dtype))
        thread.start()
        thread.join()
        with pytest.raises(IndexError, match="out of range"):
            x.softmax(5)
        assert (x @ x).dtype is torch.float16
    assert seen == [torch.float32]


def test_inference_agrees_with_training():
    model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.ReLU(), nn.ConvTranspose1d(4, 4, 3), nn.Linear(8, 8)).cuda()
    x = torch.randn(2, 4, 8, device="cuda")
    with torch.autocast("cuda"):
        expected = model(x)
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                torch.testing.assert_close(model(x), expected, rtol=0, atol=2e-3)
                with pytest.raises(RuntimeError, match="dtype"):
                    model[3](x.double())
    assert expected.dtype is torch.float16


def test_recurrent_layers():
    for dtype in (torch.float16, torch.bfloat16):
        layer = nn.LSTM(4, 4).cuda()
        with torch.autocast("cuda", dtype=dtype):
            output = layer(ones(3, 2, 4))[0]
        output.float().sum().backward()
        assert output.dtype is dtype and layer.weight_hh_l0.grad.dtype is torch.float32


class InFloat32(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(context, x):
        return x @ x

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(context, gradient):
        return gradient


def test_custom_functions():
    seen = []

    class Recording(torch.autograd.Function):
        @staticmethod
        @torch.cuda.amp.custom_fwd
        def forward(context, x):
            return x.clone()

        @staticmethod
        @torch.cuda.amp.custom_bwd
        def backward(context, gradient):
            seen.append((gradient @ gradient).dtype)
            return gradient

    with torch.autocast("cuda"):
        assert InFloat32.apply(ones().half()).dtype is torch.float32
        y = Recording.apply(ones().requires_grad_())
    y.sum().backward()
    assert seen == [torch.float16]


def test_checkpointing_recomputes_the_same():
    block = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4), nn.Softmax(1)).cuda()
    x = torch.randn(4, 4, device="cuda", requires_grad=True)
    gradients = []
    for reentrant in (None, False, True):
        with torch.autocast("cuda"):
            y = block(x) if reentrant is None else checkpoint(block, x, use_reentrant=reentrant)
        x.grad = None
        y[:, 0].sum().backward()
        gradients.append(x.grad)
    assert torch.equal(gradients[0], gradients[1]) and torch.equal(gradients[0], gradients[2])


def test_the_scaler_saves_small_gradients_and_skips_overflow():
    for fused, scaler in ((False, torch.cuda.amp.GradScaler(2.0**30)), (True, torch.GradScaler(init_scale=2.0**30))):
        weight = torch.zeros(1, 1, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=1.0, fused=fused)
        for factor, expected in ((1.0, 0.0), (2.0**-30, -(2.0**-30))):
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = (ones(1, 1) @ weight).sum() * factor
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            assert (weight.item(), scaler.get_scale()) == (expected, 2.0**29)
    assert not torch.amp.GradScaler("cuda", enabled=False).is_enabled()


def test_attention_back_ends():
    q, mask = torch.randn(1, 2, 4, 8, device="cuda"), torch.randn(4, 4, device="cuda", requires_grad=True)
    expected = (q @ q.mT / 8**0.5 + mask).softmax(-1) @ q
    for backend in (SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
        with sdpa_kernel(backend):
            assert torch.backends.cuda.flash_sdp_enabled() is (backend == SDPBackend.FLASH_ATTENTION)
            assert not torch.backends.cuda.math_sdp_enabled()
            torch.testing.assert_close(F.scaled_dot_product_attention(q, q, q, mask), expected)
            assert F.scaled_dot_product_attention(q, q, q, dropout_p=0.5).shape == q.shape
    assert torch.backends.cuda.math_sdp_enabled() and torch.backends.cuda.flash_sdp_enabled()


class Mixed(nn.Module):
    def forward(self, x):
        with torch.autocast("cuda", dtype=torch.float16):
            product = x @ x
            return product, product.softmax(0)


def is_mixed(results):
    product, weights = results
    return (product.dtype, weights.dtype) == (torch.float16, torch.float32) and product.eq(4).all()


def test_tracing_scripting_and_export():
    x = ones()
    assert is_mixed(torch.jit.trace(Mixed(), x, check_trace=False)(x))
    assert is_mixed(torch.export.export(Mixed(), (x,)).module()(x))
    assert torch.jit.script(Mixed())(x)[0].eq(4).all()
    scripted = torch.jit.script(nn.Linear(4, 4).cuda())
    with torch.autocast("cuda"):
        assert all(scripted(x).dtype is torch.float16 for _ in range(3))


def test_compiling(early):
    def compiled(function):
        return torch.compile(function, fullgraph=True, backend="aot_eager")

    def attend(q):
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            return F.scaled_dot_product_attention(q, q, q)

    x = ones()
    assert is_mixed(compiled(Mixed())(x))
    assert compiled(early.square)(x).dtype is torch.bfloat16
    assert compiled(lambda x: x.half() @ x.half())(x).eq(4).all()
    assert compiled(attend)(ones(1, 2, 8)).eq(1).all()
    plain = compiled(lambda x: (x @ x, (x @ x).softmax(0)))
    with torch.autocast("cuda"):
        assert is_mixed(plain(x))
        assert compiled(lambda x: InFloat32.apply(x))(x.half()).dtype is torch.float32
    assert plain(x)[0].dtype is torch.float32


def test_requests_are_logged(early):
    early.scaler.scale(early.square(ones()))
    seen = {(attempt.kind, attempt.api, attempt.file) for attempt in forcecpu.attempts()}
    assert {("device", "torch.autocast", __file__), ("device", "torch.amp.GradScaler", __file__)} <= seen


def test_disable_restores_torch():
    x = ones()
    with torch.autocast("cuda"):
        assert x.half().softmax(0).dtype is torch.float32
    assert torch._C._dispatch_has_kernel_for_dispatch_key("aten::softmax.int", "AutocastCPU")
    forcecpu.disable()
    half = torch.ones(1, 4, 4, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        assert half.softmax(0).dtype is torch.bfloat16 and F.pad(half, (1, 1), "reflect").dtype is torch.float32
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::softmax.int", "AutocastCPU")
    assert "half" not in vars(torch.Tensor)
