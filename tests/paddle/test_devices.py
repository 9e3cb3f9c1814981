"""Places, the default place, and what the log says of them."""

import copy
import inspect
import pickle
import re
import threading
import warnings

import numpy as np
import paddle
import pytest

import forcecpu
from tests.paddle.helpers import GPU_BUILD, allocations, is_on_gpu, on_host, paddle_3_only, shares_memory, this_line


def test_every_accelerator_name_lands_on_the_cpu():
    for name in ("gpu", "GPU:1", "xpu", "xpu:2", "npu:0", "mlu", "ipu", "dcu:0", "mps"):
        paddle.set_device(name)
        x = paddle.ones([2])
        assert [(a.kind, a.device) for a in forcecpu.attempts()[-2:]] == [("device", name), ("allocation", name)]
        assert x.place.is_cpu_place()


def test_every_accelerator_place_lands_on_the_cpu():
    places = {"gpu:1": paddle.CUDAPlace(1), "xpu:0": paddle.XPUPlace(0), "npu:3": paddle.CustomPlace("npu", 3)}
    places.update(ipu=paddle.IPUPlace(), gpu_pinned=paddle.CUDAPinnedPlace())
    for name, place in places.items():
        x = paddle.to_tensor([1.0], place=place)
        assert forcecpu.attempts()[-1].device == name
        assert x.place.is_cpu_place()
    assert places["gpu:1"].get_device_id() == 1


def test_tensors_and_parameters_are_logged_with_size_and_line():
    paddle.set_device("gpu")
    line = this_line()
    paddle.zeros([10, 10])
    paddle.to_tensor(np.ones(7, "int64"))
    paddle.nn.Linear(3, 5)
    paddle.randn([4], "float16")
    logged = [(a.api, a.bytes, a.line - line) for a in forcecpu.attempts() if a.kind == "allocation"]
    assert logged == [
        ("paddle.zeros", 400, 1),
        ("paddle.to_tensor", 56, 2),
        ("paddle.nn.Linear", 60, 3),
        ("paddle.nn.Linear", 20, 3),
        ("paddle.randn", 8, 4),
    ], logged


def test_only_a_gpu_build_takes_the_gpu_unasked():
    paddle.ones([4])
    paddle.ones([2])
    logged = [(attempt.kind, attempt.bytes) for attempt in forcecpu.attempts()]
    assert logged == ([("default", None), ("allocation", 16), ("allocation", 8)] if GPU_BUILD else [])
    assert paddle.get_device() == "cpu"


def test_a_cpu_program_logs_nothing_and_has_no_operator_wrapped():
    paddle.set_device("cpu")
    x = paddle.nn.Linear(2, 2)(paddle.ones([1, 2]))
    assert x.cpu() is x
    assert [attempt for attempt in forcecpu.attempts() if attempt.kind != "query"] == []
    assert inspect.isbuiltin(paddle._C_ops.add)


def test_get_device_can_be_fed_back():
    paddle.set_device("gpu:1")
    previous = paddle.get_device()
    paddle.set_device("cpu")
    assert (previous, paddle.get_device()) == ("gpu:1", "cpu")
    paddle.set_device(previous)
    assert is_on_gpu(paddle.ones([1]))


def test_switching_to_static_mode_and_back():
    paddle.set_device("cpu")
    paddle.enable_static()
    y = paddle.static.data("x", [2], "float32") * 2
    (out,) = paddle.static.Executor().run(feed={"x": np.ones(2, "float32")}, fetch_list=[y])
    paddle.disable_static()
    assert out.tolist() == [2.0, 2.0]
    # enable_static() puts a GPU build back on the GPU.
    assert is_on_gpu(paddle.ones([1])) == GPU_BUILD


def test_a_static_program_that_moves_its_variables():
    paddle.enable_static()
    y = (paddle.static.data("x", [2], "float32").cuda() + paddle.to_tensor([1.0, 2.0], place="gpu")).cpu()
    (out,) = paddle.static.Executor(paddle.CUDAPlace(0)).run(feed={"x": np.ones(2, "float32")}, fetch_list=[y])
    assert out.tolist() == [2.0, 3.0]
    assert allocations()[-1] == ("paddle.static.Executor.run", 8)


def test_other_threads_are_redirected_too():
    results = []
    worker = threading.Thread(target=lambda: results.append(on_host([1.0]).cuda() + paddle.ones([1])))
    worker.start()
    worker.join()
    assert results[0].tolist() == [2.0]


def test_loader_batches_are_on_the_gpu_and_logged():
    data = paddle.io.TensorDataset([on_host([[1.0]] * 3)])
    for workers in (0, 1):
        loader = paddle.io.DataLoader(data, places="gpu:0", batch_size=2, num_workers=workers, use_shared_memory=False)
        assert [is_on_gpu(batch[0]) for batch in loader] == [True, True]
    assert [size for api, size in allocations() if api == "paddle.io.DataLoader"] == [8, 4, 8, 4]


def test_a_checkpoint_loads_onto_the_default_place():
    paddle.save({"w": on_host([1.0, 2.0])}, "w.pdparams")
    paddle.set_device("gpu")
    assert is_on_gpu(paddle.load("w.pdparams")["w"])
    assert allocations()[-1] == ("paddle.load", 8)


def test_the_high_level_model_trains():
    paddle.set_device("gpu")
    net = paddle.nn.Linear(1, 1, weight_attr=paddle.nn.initializer.Constant(0.0), bias_attr=False)
    model = paddle.Model(net)
    model.prepare(paddle.optimizer.SGD(0.25, parameters=net.parameters()), paddle.nn.MSELoss())
    model.fit(paddle.io.TensorDataset([on_host([[1.0]]), on_host([[2.0]])]), verbose=0)
    assert net.weight.item() == 1.0


def test_paddles_own_errors_come_through():
    with pytest.raises(ValueError, match="The device must be a string"):
        paddle.set_device("graphics")
    with pytest.raises(ValueError, match="device_id must be int" if GPU_BUILD else None):
        on_host([1.0]).cuda("first")
    paddle.set_device("gpu")
    with pytest.raises(ValueError, match="InvalidArgument"):
        paddle.ones([2, 3]) @ on_host([[1.0]]).cuda()


def test_wrapped_functions_pickle_and_keep_their_signatures():
    on_host([1.0]).cuda()
    for function in (paddle.set_device, paddle.get_device, paddle.set_flags, paddle.device.cuda.device_count):
        assert pickle.loads(pickle.dumps(function)) is function
        assert copy.deepcopy(function) is function
    assert list(inspect.signature(paddle.Tensor.cuda).parameters) == ["self", "device_id", "blocking"]


def test_disable_restores_every_name():
    owners = (paddle, paddle._C_ops, paddle.Tensor, paddle.nn.Layer, paddle.device, paddle.base.core, paddle.CUDAPlace)
    owners += (paddle.base.framework, paddle.inference.Config, paddle.device.Stream)
    forcecpu.disable()
    before = [dict(vars(owner)) for owner in owners]
    forcecpu.enable()
    (on_host([1.0], "float16").cuda() * 2).cpu()
    forcecpu.disable()
    for owner, names in zip(owners, before):
        assert [name for name, value in vars(owner).items() if names.get(name) is not value] == [], owner
    with pytest.raises(RuntimeError, match="float16"):
        on_host([1.0], "float16") + on_host([1.0], "float16")


def test_changing_a_setting_keeps_each_tensors_placement():
    host = on_host([1.0])
    gpu = host.cuda()
    forcecpu.enable(quiet=True)
    assert (is_on_gpu(host * 2), is_on_gpu(gpu * 2)) == (False, True)


def test_strict_mode_stops_each_kind_of_request():
    forcecpu.enable("strict")
    x, layer = paddle.ones([1]), paddle.nn.Linear(1, 1)
    assert layer(x).shape == [1]
    assert on_host([1.0]).to(x).tolist() == [1.0]
    requests = [x.cuda, x.pin_memory, paddle.device.Stream, paddle.static.cuda_places]
    requests += [lambda: paddle.set_device("gpu"), lambda: paddle.CUDAPlace(0), lambda: layer.to("gpu")]
    requests += [lambda: x.to("xpu"), lambda: paddle.to_tensor([1], place="gpu"), lambda: paddle.static.Executor("gpu")]
    requests += [lambda: paddle.inference.Config().enable_use_gpu(100, 0)]
    for request in requests:
        with pytest.raises(forcecpu.GpuAttemptError, match=re.escape(__file__)):
            request()


@paddle_3_only
def test_guards_put_the_previous_device_back():
    paddle.set_device("cpu")
    for guard in (paddle.device.device_guard("gpu"), paddle.device("cuda:0"), paddle.cuda.device(1)):
        with guard:
            assert is_on_gpu(paddle.ones([1]))
            with paddle.device("cpu"):
                assert not is_on_gpu(paddle.ones([1]))
            assert is_on_gpu(paddle.ones([1]))
        assert not is_on_gpu(paddle.ones([1]))


@paddle_3_only
def test_every_factory_that_takes_a_device():
    x = on_host([1.0, 2.0])
    arguments = {"eye": (2,), "full": ([2], 1.0), "full_like": (x, 1.0), "linspace": (0, 1, 2), "range": (0, 2)}
    arguments.update(dict.fromkeys("empty ones rand randn standard_normal uniform zeros".split(), ([2],)))
    arguments.update(dict.fromkeys("empty_like ones_like rand_like randn_like zeros_like".split(), (x,)))
    arguments.update(dict.fromkeys("arange randperm bartlett_window blackman_window hamming_window".split(), (4,)))
    arguments.update(hann_window=(4,), kaiser_window=(4,), asarray=([1],), as_tensor=([1],), tensor=([1],))
    for name, given in arguments.items():
        factory = getattr(paddle, name)
        assert is_on_gpu(factory(*given, device="cuda")), name
        if name != "tensor" and "pin_memory" in inspect.signature(factory).parameters:
            pinned = factory(*given, device="cuda", pin_memory=True)
            assert pinned.pin_memory() is pinned and not shares_memory(pinned, pinned.cuda()), name
    assert is_on_gpu(paddle.fft.fftfreq(4, device="gpu"))
    assert is_on_gpu(x.new_zeros([2], device="gpu").new_ones([2]))
    assert is_on_gpu(paddle.Tensor([1.0], device="cuda"))
    assert paddle.tensor([1.0], device="cuda", pin_memory=True).tolist() == [1.0]


@paddle_3_only
def test_layers_that_take_a_device():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        layer = paddle.nn.Conv2D(1, 2, 3, device="cuda")
    assert [is_on_gpu(parameter) for parameter in layer.parameters()] == [True, True]
    assert allocations() == [("paddle.nn.Conv2D", 72), ("paddle.nn.Conv2D", 8)]
    assert not is_on_gpu(layer.cpu().weight)
    assert is_on_gpu(layer.cuda().weight)
    assert is_on_gpu(layer.cpu().cuda(paddle.CUDAPlace(0)).weight)


def test_a_layer_that_keeps_its_locals_is_built_again_from_them():
    paddle.set_device("gpu")
    encoder = paddle.nn.TransformerEncoder(paddle.nn.TransformerEncoderLayer(4, 2, 8), num_layers=2)
    assert encoder(paddle.ones([1, 2, 4])).shape == [1, 2, 4]
    assert {api for api, _ in allocations()} >= {"paddle.nn.TransformerEncoderLayer", "paddle.nn.TransformerEncoder"}
