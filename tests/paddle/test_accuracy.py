"""Operators whose CPU kernel gives another answer than the GPU's, against their definitions."""

import copy

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

import forcecpu
from tests.paddle.helpers import close, on_host


def test_log_softmax_has_no_floor_on_the_gpu():
    paddle.set_device("gpu")
    x = paddle.to_tensor([[0.0, -100, -np.inf]], stop_gradient=False)
    logs = F.log_softmax(x)
    close(logs, [[0, -100, -np.inf]])
    close(F.log_softmax(x.T.astype("float16"), axis=0), [[0], [-100], [-np.inf]])
    close(F.log_softmax(paddle.to_tensor([[0.0, -100], [np.nan, 0]])), [[0, -100], [np.nan, np.nan]])
    logs[0, 1].backward()
    close(x.grad, [[-1, 1, 0]])


def test_cross_entropy_has_no_ceiling_on_the_gpu():
    paddle.set_device("gpu")
    x = paddle.to_tensor([[0.0, -100], [0, -200], [0, 0]], stop_gradient=False)
    labels = paddle.to_tensor([1, 255, 0])
    losses = F.cross_entropy(x, labels, ignore_index=255, reduction="none")
    close(losses.flatten(), [100, 0, np.log(2)])
    close(F.cross_entropy(x.T[None], labels[None], ignore_index=255, reduction="sum", axis=1), 100 + np.log(2))
    close(F.cross_entropy(x[:1], paddle.to_tensor([[0.5, 0.5]]), soft_label=True), 50)
    losses.sum().backward()
    close(x.grad, [[1, -1], [0, 0], [-0.5, 0.5]])


def test_the_hosts_tensors_keep_the_cpus_answers():
    paddle.set_device("cpu")
    x, tenths = on_host([0.0, -100]), paddle.full([2**20], 0.1)
    before = F.log_softmax(x).tolist(), tenths.mean().item()
    close(F.log_softmax(x.cuda()), [0, -100])
    assert (F.log_softmax(x).tolist(), tenths.mean().item()) == before


def test_half_precision_is_unchanged_in_a_program_without_the_gpu():
    def product():
        x = paddle.linspace(0.1, 0.9, 50).astype("bfloat16")
        return (x * x).numpy().tolist()

    paddle.set_device("cpu")
    ours = product()
    forcecpu.disable()
    assert ours == product()


def test_long_sums_do_not_drift():
    paddle.set_device("gpu")
    count = 2**20
    x = paddle.full([count], 0.1)
    x.stop_gradient = False
    image = x.reshape([1, 1, 1024, 1024])
    for mean in (x.mean(), paddle.sum(x, dtype="float32") / count, x.norm() / 1024, x.cumsum()[-1] / count):
        assert mean.dtype == paddle.float32
        close(mean, 0.1, 1e-6)
    close(x.reshape([-1, 2]).mean(0), [0.1, 0.1], 1e-6)
    close(F.adaptive_avg_pool2d(image, 1).flatten(), [0.1], 1e-6)
    assert x.astype("float16").mean().item() == np.float16(0.1)
    x.mean().backward()
    close(x.grad[:1] * count, [1])


def test_norms_of_large_images_do_not_drift():
    paddle.set_device("gpu")
    values = np.random.default_rng(0).uniform(0.7, 0.9, (1, 1, 1024, 1024)).astype("float32")
    expected = (values - values.mean(dtype="float64")) / np.sqrt(values.var(dtype="float64") + 1e-5)
    for norm in (nn.GroupNorm(1, 1), nn.InstanceNorm2D(1), nn.LayerNorm([1024, 1024])):
        result = norm(paddle.to_tensor(values, stop_gradient=False))
        assert result.dtype == paddle.float32 and np.abs(result.numpy() - expected).max() < 1e-5
        result.sum().backward()
        assert norm.bias.grad.sum().item() == 2**20


def test_adam_takes_the_same_steps_with_sparse_gradients():
    paddle.set_device("gpu")
    tables = [nn.Embedding(2, 1, sparse=sparse, weight_attr=nn.initializer.Constant(1.0)) for sparse in (False, True)]
    for table in tables:
        optimizer = paddle.optimizer.Adam(0.1, parameters=table.parameters())
        for _ in range(3):
            (table(paddle.to_tensor([1])) ** 2).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
    close(tables[1].weight, tables[0].weight)


def test_a_recurrent_layer_can_be_copied_and_moved_after_it_has_run():
    paddle.set_device("gpu")
    net, x = nn.LSTM(2, 3), paddle.ones([1, 2, 2])
    expected = net(x)[0]
    close(copy.deepcopy(net)(x)[0], expected)
    net.to("cpu")
    close(net(x.cpu())[0], expected)


def test_a_recurrent_layers_dropout_has_the_cpus_gradient():
    gradients, state = [], paddle.get_rng_state("cpu")
    for device in ("cpu", "gpu"):
        paddle.set_device(device)
        paddle.set_rng_state(state)
        net = nn.LSTM(2, 8, num_layers=2, dropout=0.5)
        net(paddle.ones([1, 2, 2]))[0].sum().backward()
        gradients.append(net.weight_ih_l0.grad)
    close(*gradients)


def test_half_precision_rounds_to_the_nearest_value():
    paddle.set_device("gpu")
    x = paddle.to_tensor([1 - 2**-13, -1 + 2**-13, 1 + 2**-13, np.inf, np.nan], stop_gradient=False)
    for dtype in ("float16", "bfloat16"):
        half = x.astype(dtype)
        close(half, [1, -1, 1, np.inf, np.nan], 0)
        close(half[0] - paddle.full([], 2**-13, dtype), 1, 0)
        assert x[0].astype(dtype).shape == []
        half[:3].sum().backward()
    close(x.grad, [2, 2, 2, 0, 0])
