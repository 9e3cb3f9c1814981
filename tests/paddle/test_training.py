"""The parts of a training run: optimisers and their state, master weights and gradients, recomputation."""

import numpy as np
import paddle
from paddle import nn
from paddle.distributed.fleet.utils import recompute

from tests.paddle.helpers import PADDLE_3, allocations, close, is_on_gpu


def ones(inputs=2, outputs=1):
    return nn.Linear(inputs, outputs, weight_attr=nn.initializer.Constant(1.0), bias_attr=False)


def test_an_optimisers_state_is_on_the_gpu_and_logged():
    paddle.set_device("cpu")
    net = ones(100, 10)
    paddle.set_device("gpu")
    net.to("gpu")
    optimizer = paddle.optimizer.Adam(parameters=net.parameters())
    net(paddle.ones([1, 100])).sum().backward()
    optimizer.step()
    assert [size for api, size in allocations() if "Adam" in api and size > 4] == [4000, 4000]
    assert all(is_on_gpu(value) for name, value in optimizer.state_dict().items() if "moment" in name)


def test_merged_optimisers_keep_small_steps_in_the_master_weights():
    paddle.set_device("gpu")
    for make, options in ((paddle.optimizer.Adam, {}), (paddle.optimizer.Momentum, {"momentum": 0.0})):
        net = nn.Sequential(ones(1, 1), ones(1, 1))
        optimizer = make(1e-4, parameters=net.parameters(), use_multi_tensor=True, **options)
        net, optimizer = paddle.amp.decorate(net, optimizer, level="O2")
        for _ in range(20):
            net(paddle.ones([1, 1], "float16")).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        assert [layer.weight.item() for layer in net] == [np.float16(0.998)] * 2


def test_master_gradients_add_up_in_float32():
    paddle.set_device("gpu")
    net = nn.Sequential(ones(1, 1), ones(1, 1), ones(1, 1))
    optimizer = paddle.optimizer.SGD(0.0, parameters=net.parameters())
    net, optimizer = paddle.amp.decorate(net, optimizer, level="O2", master_grad=True)
    for _ in range(2):
        # Half precision cannot hold 2049.
        for value in (2048.0, 1.0):
            with paddle.amp.auto_cast(level="O2"):
                loss = net[2](recompute(net[1], net[0](paddle.full([1, 1], value)))).sum()
            loss.backward()
        assert [layer.weight.grad.item() for layer in net] == [2049] * 3
        optimizer.step()
        optimizer.clear_grad()


def test_recomputation_repeats_its_dropout():
    paddle.set_device("gpu")
    for reentrant in (True, False):
        x = paddle.to_tensor([1.0] * 64, stop_gradient=False)
        y = recompute(nn.Dropout(0.5), x, use_reentrant=reentrant)
        y.sum().backward()
        close(x.grad, y)


def test_the_high_level_model_casts_its_network_at_level_two():
    paddle.set_device("gpu")
    model = paddle.Model(ones())
    optimizer = paddle.optimizer.SGD(0.125, parameters=model.parameters())
    model.prepare(optimizer, nn.L1Loss(), amp_configs={"level": "O2", "init_loss_scaling": 8.0})
    model.train_batch([np.ones([1, 2], "float32")], [np.zeros([1, 1], "float32")])
    assert model.network.weight.dtype == paddle.float16
    close(model.network.weight, [[0.875], [0.875]])


def test_autocast_widens_for_operators_that_a_gpu_has_only_in_float32():
    paddle.set_device("gpu")
    x = paddle.full([1, 1], 2.0**-20, "float16")
    with paddle.amp.auto_cast():
        assert paddle.linalg.inv(x).item() == 2**20


def test_a_static_program_with_mixed_precision_trains():
    paddle.enable_static()
    paddle.set_device("gpu")
    x, net = paddle.static.data("x", [None, 2]), ones()
    optimizer = paddle.optimizer.SGD(0.5, parameters=net.parameters())
    if PADDLE_3:
        net, optimizer = paddle.amp.decorate(net, optimizer, level="O2")
        with paddle.amp.auto_cast(level="O2"):
            loss = net(x).mean()
        scaler = paddle.amp.GradScaler(init_loss_scaling=8.0)
        scaler.minimize(optimizer, scaler.scale(loss))
    else:
        loss = net(x).mean()
        paddle.static.amp.decorate(optimizer, init_loss_scaling=8.0).minimize(loss)
    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    feed = {"x": np.ones([1, 2], "float32")}
    assert [executor.run(feed=feed, fetch_list=[loss])[0].item() for _ in range(2)] == [2, 1]


def test_a_compiled_function_with_half_precision_inside():
    paddle.set_device("gpu")

    def casting(x):
        half = x.astype("float16")
        return (half @ half).astype("float32")

    def autocasting(x):
        with paddle.amp.auto_cast():
            return x @ x

    for function in (casting, autocasting):
        close(paddle.jit.to_static(function, full_graph=True)(paddle.ones([2, 2])), [[2, 2], [2, 2]])


def test_a_translated_function_runs_beside_a_half_tensor():
    paddle.set_device("cpu")
    paddle.ones([1], "float16")

    def doubled(x):
        return x * 2

    close(paddle.jit.to_static(doubled, full_graph=False)(paddle.ones([2])), [2, 2])
