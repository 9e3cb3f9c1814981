"""The host and each GPU have their own random stream."""

import threading

import numpy as np
import paddle
import pytest

import forcecpu
from tests.paddle.helpers import on_host, paddle_3_only

F = paddle.nn.functional
core = paddle.base.core
either_first = pytest.mark.parametrize("first", ["cpu", "gpu"])

DRAWS = [
    lambda x: paddle.rand([64]),
    lambda x: paddle.randn([64], "float16"),
    lambda x: paddle.randint(0, 99, [64]),
    lambda x: paddle.randperm(64),
    lambda x: paddle.nn.Linear(8, 8).weight,
    lambda x: paddle.create_parameter([64], "float32", default_initializer=paddle.nn.initializer.TruncatedNormal()),
    paddle.bernoulli,
    paddle.poisson,
    lambda x: paddle.multinomial(x, 32),
    lambda x: x.clone().uniform_(),
    lambda x: x.clone().normal_(),
    lambda x: x.clone().exponential_(),
    F.dropout,
    lambda x: F.dropout(x.astype("float16")),
    F.gumbel_softmax,
    lambda x: F.rrelu(-x),
    lambda x: paddle.distribution.Dirichlet(x).sample(),
]


def draw(device, how=DRAWS[0]):
    paddle.set_device(device)
    return how(paddle.full([64], 0.5)).astype("float32").tolist()


@either_first
def test_no_draw_disturbs_another_devices(first):
    paddle.set_device(first)
    devices = ("gpu:0", "cpu", "gpu:1")
    for number, how in enumerate(DRAWS):
        alone = {}
        for device in devices:
            paddle.seed(3)
            alone[device] = [draw(device, how), draw(device, how)]
        paddle.seed(3)
        rounds = [[draw(device, how) for device in devices] for _ in range(2)]
        assert [list(pair) for pair in zip(*rounds)] == list(alone.values()), number
        assert alone["gpu:0"] == alone["gpu:1"] != alone["cpu"] and alone["cpu"][0] != alone["cpu"][1], number


@either_first
def test_an_operator_draws_where_its_input_is(first):
    paddle.set_device(first)
    host = on_host([0.5] * 64)
    gpu = host.cuda()
    paddle.seed(1)
    expected = paddle.bernoulli(host).tolist(), F.dropout(gpu).tolist()
    paddle.seed(1)
    assert (F.dropout(gpu).tolist(), paddle.bernoulli(host).tolist()) == expected[::-1]


@either_first
@pytest.mark.parametrize("seeds_first", [True, False])
def test_the_first_device_draws_what_a_cpu_port_draws(first, seeds_first):
    if seeds_first:
        paddle.seed(5)
    paddle.set_device(first)
    if not seeds_first:
        paddle.seed(5)
    drawn = [draw(first), draw("gpu" if first == "cpu" else "cpu"), draw(first)]
    assert core.default_cpu_generator().initial_seed() == core.default_cuda_generator(0).initial_seed() == 5
    assert paddle.get_cuda_rng_state()[0].current_seed() == paddle.get_rng_state("cpu")[0].current_seed() == 5
    forcecpu.disable()
    paddle.seed(5)
    assert [draw("cpu"), draw("cpu")] == drawn[::2] and abs(np.corrcoef(drawn[:2])[0, 1]) < 0.4


def test_a_program_that_turns_to_the_cpu_before_it_draws_gets_the_cpus_numbers():
    paddle.set_device("gpu")
    paddle.seed(5)
    drawn = draw("cpu")
    forcecpu.disable()
    paddle.seed(5)
    assert draw("cpu") == drawn


def _by_generator(generator):
    return lambda: generator().get_state(), lambda state: generator().set_state(state)


@either_first
def test_each_way_to_save_a_state_rewinds_one_device(first):
    draw(first)
    ways = [("gpu", paddle.get_cuda_rng_state, paddle.set_cuda_rng_state)]
    ways += [(device, paddle.get_rng_state, paddle.set_rng_state) for device in ("gpu", "cpu", "gpu:1")]
    ways += [("cpu", *_by_generator(core.default_cpu_generator))]
    ways += [("gpu:1", *_by_generator(lambda: core.default_cuda_generator(1)))]
    if hasattr(paddle, "cuda"):
        ways += [("gpu:1", paddle.cuda.get_rng_state, paddle.cuda.set_rng_state)]
        ways += [("gpu:1", *_by_generator(lambda: paddle.Generator("cuda:1")))]
        ways += [("gpu", lambda: paddle.device.get_rng_state(0), lambda state: paddle.device.set_rng_state(state, 0))]
    for number, (device, save, restore) in enumerate(ways):
        other = "gpu" if device == "cpu" else "cpu"
        paddle.set_device(device)
        state = save()
        before = draw(other), draw(device)
        restore(state)
        assert draw(device) == before[1] and draw(other) != before[0], number


@paddle_3_only
@either_first
def test_seeding_one_device_spares_the_others(first):
    draw(first)
    drawn = []
    for _ in range(2):
        paddle.set_device("gpu:1")
        paddle.cuda.manual_seed(7)
        drawn.append([draw("gpu:1"), draw("gpu:0"), draw("cpu")])
    assert [one == two for one, two in zip(*drawn)] == [True, False, False]


@either_first
def test_threads_that_draw_on_different_devices_do_not_race(first):
    paddle.set_device(first)
    host = on_host([0.5] * 2000)
    inputs, drawn = [host, host.cuda(0), host.cuda(1)], {}

    def work(number):
        drawn[number] = [paddle.bernoulli(inputs[number]).sum().item() for _ in range(150)]

    paddle.seed(2)
    for number in range(3):
        work(number)
    expected, threads = dict(drawn), [threading.Thread(target=work, args=(number,)) for number in range(3)]
    paddle.seed(2)
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert drawn == expected


@either_first
def test_recomputation_repeats_its_dropout(first):
    from paddle.distributed.fleet.utils import recompute

    paddle.set_device(first)
    x = on_host([1.0] * 64).cuda()
    x.stop_gradient = False
    y = recompute(F.dropout, x)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()


def test_compiled_code_draws_from_its_devices_stream():
    paddle.set_device("cpu")
    gpu = on_host([1.0] * 64).cuda()

    @paddle.jit.to_static(full_graph=True)
    def dropout(x):
        return F.dropout(x)

    paddle.seed(4)
    expected = draw("cpu")
    paddle.seed(4)
    assert dropout(gpu).tolist() != dropout(gpu).tolist() and draw("cpu") == expected
