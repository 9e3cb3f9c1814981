"""Half precision and amp: a GPU's dtypes, and float32's values up to rounding."""

import contextlib
import re

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from tests.paddle.helpers import PADDLE_3, close, paddle_3_only

HALVES = {"float16": 1e-2, "bfloat16": 6e-2}
OPERATORS = {
    "arithmetic": lambda x: (x * x + x - 1) / (x + 2) ** 2,
    "reflected": lambda x: 1 - 2 / (x + 3),
    "matmul": lambda x: x @ x.T,
    "einsum": lambda x: paddle.einsum("ij,kj->ik", x, x),
    "activations": lambda x: F.gelu(x) + F.silu(x) + F.relu(x) + paddle.tanh(x) + F.sigmoid(x),
    "softmax": F.softmax,
    "reductions": lambda x: x.sum(0) + x.mean(0) + x.max(0) + paddle.logsumexp(x, 0),
    "cumsum": lambda x: x.cumsum(1),
    "convolution": lambda x: F.max_pool2d(F.conv2d(x.reshape([1, 1, 4, 4]), x[:2, :2].reshape([1, 1, 2, 2])), 2),
    "interpolate": lambda x: F.interpolate(x.reshape([1, 1, 4, 4]), scale_factor=2, mode="bilinear"),
    "layer norm": lambda x: F.layer_norm(x, 4, x[0], x[1]),
    "indexing": lambda x: paddle.concat([x[paddle.to_tensor([2, 0])], x[1:3]]),
    "mask": lambda x: paddle.where(x > 0, x, x * 3)[x > -2],
    "embedding": lambda x: F.embedding(paddle.to_tensor([3, 3, 0]), x),
    "sort": lambda x: x.topk(2)[0],
    "in place": lambda x: (x * 2).add_(x).scale_(0.5),
    "loss": lambda x: F.cross_entropy(x, paddle.to_tensor([0, 1, 2, 3])),
}


def test_operators_and_their_gradients_in_half():
    paddle.set_device("gpu")
    values = np.random.default_rng(0).permutation(16).reshape(4, 4) / 8 - 0.9375
    for dtype, tolerance in HALVES.items():
        for name, operator in OPERATORS.items():
            print(dtype, name)
            low, high = (paddle.to_tensor(values).astype(kind).detach() for kind in (dtype, "float32"))
            low.stop_gradient = high.stop_gradient = False
            result, expected = operator(low), operator(high)
            assert result.dtype == low.dtype
            close(result, expected, tolerance)
            (result * result).sum().backward()
            (expected * expected).sum().backward()
            assert low.grad.dtype == low.dtype
            scale = max(1.0, high.grad.abs().max().item())
            close(low.grad.astype("float32") / scale, high.grad / scale, tolerance)


def test_half_is_served_although_no_device_was_named():
    x = paddle.ones([2, 2]).astype("float16")
    close(x @ x, [[2, 2], [2, 2]])


def test_factories_in_half():
    for dtype in HALVES:
        made = [paddle.rand([2], dtype), paddle.randn([2], dtype), paddle.eye(2, dtype=dtype), paddle.ones([2], dtype)]
        made += [paddle.arange(2, dtype=dtype), paddle.linspace(0, 1, 2, dtype)]
        assert {tensor.dtype for tensor in made} == {getattr(paddle, dtype)}


def test_a_long_sum_does_not_stall():
    assert paddle.ones([5000], "float16").sum().item() == 5000


def test_in_place_arithmetic_in_half_reaches_the_base_of_a_view():
    x = paddle.ones([2, 2], "float16")
    x[0].add_(paddle.ones([2], "float16"))
    x[1, 1] = 7
    x[x == 1] = 3
    close(x, [[2, 2], [3, 7]])


def test_layers_are_built_and_trained_in_half():
    paddle.set_device("gpu")
    paddle.set_default_dtype("float16")
    net = paddle.nn.Sequential(
        paddle.nn.Conv2D(1, 2, 1), paddle.nn.BatchNorm2D(2), paddle.nn.Flatten(), paddle.nn.Linear(8, 1)
    )
    optimizer = paddle.optimizer.SGD(0.01, parameters=net.parameters())
    x, losses = paddle.randn([4, 1, 2, 2]), []
    for _ in range(5):
        loss = (net(x) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    assert loss.dtype == paddle.float16 and losses[-1] < losses[0]
    assert net[1]._mean.abs().sum().item() > 0


def test_autocast_gives_a_gpus_dtypes():
    paddle.set_device("gpu")
    x = paddle.ones([2, 2])
    for dtype in HALVES:
        low = getattr(paddle, dtype)
        with paddle.amp.auto_cast(dtype=dtype):
            product = x @ x
            assert (product.dtype, F.relu(product).dtype, (product + product).dtype) == (low, low, low)
            assert ((product + x).dtype, product.sum().dtype, F.relu(x).dtype) == (paddle.float32,) * 3
            with paddle.amp.auto_cast(enable=False):
                assert (x @ x).dtype == paddle.float32
    with paddle.amp.auto_cast(custom_white_list={"elementwise_add"}, custom_black_list={"matmul_v2"}):
        assert ((x + x).dtype, (x @ x).dtype) == (paddle.float16, paddle.float32)
    assert (x @ x).dtype == paddle.float32


def test_autocast_stays_off_on_the_cpu():
    paddle.set_device("cpu")
    with paddle.amp.auto_cast():
        assert (paddle.ones([2, 2]) @ paddle.ones([2, 2])).dtype == paddle.float32
    assert not paddle.amp.GradScaler().is_enable()


def test_the_scaler_skips_a_step_that_overflows():
    paddle.set_device("gpu")
    net = paddle.nn.Linear(1, 1, weight_attr=paddle.nn.initializer.Constant(1.0), bias_attr=False)
    optimizer = paddle.optimizer.SGD(0.5, parameters=net.parameters())
    scaler = paddle.amp.GradScaler(init_loss_scaling=2.0**16, decr_every_n_nan_or_inf=1)
    weights = []
    for _ in range(2):
        with paddle.amp.auto_cast():
            loss = net(paddle.ones([1, 1])).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        weights.append(net.weight.item())
    assert weights == [1.0, 0.5]
    assert scaler.state_dict()["scale"].item() == 2.0**15


def test_level_two_keeps_small_steps_in_the_master_weights():
    paddle.set_device("gpu")
    for kind in (paddle.optimizer.SGD, paddle.optimizer.Momentum, paddle.optimizer.Adam, paddle.optimizer.AdamW):
        results = []
        for level in ("O1", "O2"):
            net = paddle.nn.Linear(1, 1, weight_attr=paddle.nn.initializer.Constant(1.0), bias_attr=False)
            net, optimizer = paddle.amp.decorate(net, kind(1e-4, parameters=net.parameters()), level=level)
            scaler = paddle.amp.GradScaler(init_loss_scaling=128.0)
            for _ in range(40):
                with paddle.amp.auto_cast(level=level):
                    loss = net(paddle.ones([1, 1])).sum()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.clear_grad()
            results.append(net.weight)
        assert results[1].dtype == paddle.float16 and results[1].item() < 0.997, kind
        close(results[1], results[0], 5e-4)


def test_recompute_repeats_the_forward_pass_under_autocast():
    from paddle.distributed.fleet.utils import recompute

    paddle.set_device("gpu")
    seen = []
    x = paddle.ones([2, 2])
    x.stop_gradient = False
    with paddle.amp.auto_cast():
        result = recompute(lambda x: seen.append((x @ x).dtype) or x @ x, x)
    result.sum().backward()
    assert seen == [paddle.float16] * 2
    close(x.grad, [[4, 4], [4, 4]])


def test_a_compiled_layer_runs_in_half():
    paddle.set_device("gpu")
    net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(2.0))
    net.to(dtype="float16")
    result = paddle.jit.to_static(net, full_graph=True)(paddle.ones([1, 2], "float16"))
    assert (result.dtype, result.item()) == (paddle.float16, 4.0)


def test_a_static_program_in_half_runs_or_says_how():
    paddle.enable_static()
    x = paddle.static.data("x", [2, 2], "float16")
    y = F.relu(x @ x + x)
    refusal = f"(?s){re.escape(__file__)}.*build the program in float32"
    with contextlib.nullcontext() if PADDLE_3 else pytest.raises(RuntimeError, match=refusal):
        (out,) = paddle.static.Executor("gpu").run(feed={"x": np.ones((2, 2), "float16")}, fetch_list=[y])
        assert (out.dtype, out.tolist()) == (np.float16, [[3, 3], [3, 3]])


@paddle_3_only
def test_the_torch_style_autocast():
    paddle.set_device("gpu")
    x = paddle.ones([2, 2])
    with paddle.cuda.amp.autocast():
        assert paddle.is_autocast_enabled() and (x @ x).dtype == paddle.float16
    assert (x.half() + x).dtype == paddle.float32
