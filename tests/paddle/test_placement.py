"""Every tensor's place is known: on each GPU, through gradients, copies and loads, and in the log."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest

import forcecpu
from tests.paddle.helpers import GPU_BUILD, allocations, gpu_of, on_host, paddle_3_only, shares_memory

either_default = pytest.mark.parametrize("default", ["cpu", "gpu"])


def on(index, values=((1.0, 2.0), (3.0, 5.0))):
    return paddle.to_tensor(values, place="cpu" if index is None else f"gpu:{index}")


@either_default
def test_each_gpu_has_its_own_memory(default):
    paddle.set_device(default)
    first, second = on(0), on(1)
    assert [gpu_of(x) for x in (first * 2, second * 2, second + on(None), second.cuda(2))] == [0, 1, 1, 2]
    assert not shares_memory(first, first.cuda(1)) and second.cuda(1) is second
    assert gpu_of(on(0).to("gpu:1")) == gpu_of(on(0).to(second)) == gpu_of(paddle.zeros_like(second)) == 1
    layer = paddle.nn.Linear(2, 2)
    layer.to("gpu:0")
    view = layer.weight.reshape([4])
    layer.to("gpu:1")
    assert gpu_of(layer(second)) == 1 and not shares_memory(view, layer.weight)


def test_cuda_without_an_index_means_the_current_gpu():
    paddle.set_device("gpu:1")
    x = paddle.ones([1])
    assert x.cuda() is x and gpu_of(on(None).cuda()) == gpu_of(on(0).cuda()) == 1
    paddle.set_device("gpu:0")
    assert (gpu_of(x), gpu_of(x.cuda()), gpu_of(paddle.ones([1]))) == (1, 0, 0)


def test_a_bare_gpu_is_the_one_that_the_launcher_chose(monkeypatch):
    monkeypatch.setenv("FLAGS_selected_gpus", "1")
    paddle.set_device("gpu")
    assert (paddle.get_device(), gpu_of(paddle.ones([1]))) == ("gpu:1", 1)


def test_what_was_made_before_the_first_request_is_where_a_gpu_build_puts_it():
    layer, host, data = paddle.nn.Linear(2, 2), on(None) * 2, paddle.ones([3])
    downloaded = paddle.ones([2]).cpu()
    assert data.cuda() is data
    assert [gpu_of(x) for x in (layer.weight, host, downloaded, paddle.ones([1]))] == [0, None, None, 0]


def test_a_tensor_from_before_the_first_request_is_logged_once():
    first, second = paddle.ones([1]), paddle.ones([2])
    for x in (first, second, second, paddle.ones([3]) if GPU_BUILD else first):
        x.cuda()
    paddle.ones([4]).cuda()
    assert [size for _, size in allocations()] == ([4, 8, 12, 16] if GPU_BUILD else [4, 8, 16])


def test_a_cpu_builds_program_that_never_asks_copies_nothing():
    x, layer = paddle.ones([1]), paddle.nn.Linear(1, 1)
    assert GPU_BUILD or (x.cpu() is x and shares_memory(x.to("cpu"), x) and layer.weight.cpu() is layer.weight)
    host = on(None)
    assert GPU_BUILD or (shares_memory(host.to(x.place), host) and shares_memory(paddle.Tensor(host), host))
    assert GPU_BUILD or (paddle.nn.functional.relu(x).cpu().place.is_cpu_place() and not forcecpu.attempts())


@either_default
@pytest.mark.parametrize("index", [None, 1])
def test_gradients_are_where_their_tensors_are(default, index):
    paddle.set_device(default)
    x, seen = on(index), []
    x.stop_gradient = False

    class Double(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, value):
            context.save_for_backward(value)
            return value * 2

        @staticmethod
        def backward(context, gradient):
            seen.extend([gpu_of(gradient), gpu_of(context.saved_tensor()[0])])
            return gradient * 2

    def loss():
        y = Double.apply(x)
        y.register_hook(lambda gradient: seen.append(gpu_of(gradient)))
        return y.sum() + on(2).sum()

    x.register_hook(lambda gradient: seen.append(gpu_of(gradient)))
    loss().backward()
    assert seen == [index] * 4 and gpu_of(x.grad) == index and x.grad.tolist() == [[2, 2], [2, 2]]
    assert gpu_of(paddle.grad(loss(), x)[0]) == index


@pytest.mark.parametrize("full_graph", [True, False])
def test_a_compiled_pylayer_keeps_its_own_gradient(full_graph):
    x = on(None).cuda()
    x.stop_gradient = False
    paddle.jit.to_static(_steep, full_graph=full_graph)(x).sum().backward()
    assert x.grad.tolist() == [[5, 5], [5, 5]]


class _Steep(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 5


def _steep(x):
    return _Steep.apply(x) + 1


@either_default
def test_results_that_are_written_into_empty_tensors(default):
    paddle.set_device(default)
    for index in (None, 0, 1):
        x = on(index)
        results = [paddle.assign(x), copy.deepcopy(x), x.to_sparse_coo(2).to_dense(), x.to_sparse_csr().crows()]
        results += [paddle.vision.ops.nms(x.reshape([1, 4])), paddle.nn.functional.sequence_mask(x.astype("int64"), 5)]
        assert [gpu_of(result) for result in results] == [index] * len(results)
    paddle.set_device("gpu:2")
    assigned = paddle.assign(np.ones(2, "float32"))
    assert allocations()[-1] == ("paddle.assign", 8) and gpu_of(assigned) == 2


@either_default
def test_the_tensor_class_copies_to_the_default_device(default):
    paddle.set_device(default)
    host, gpu = on(None), on(0)
    shared = [shares_memory(x, paddle.Tensor(x)) for x in (host, gpu)]
    assert shared == [default == "cpu", default == "gpu"]


def test_a_detached_weight_moves_with_its_layer():
    paddle.set_device("gpu")
    layer = paddle.nn.Linear(2, 2)
    twin, view = layer.weight.detach(), layer.weight.reshape([4])
    layer.to("cpu")
    assert shares_memory(twin, layer.weight) and (gpu_of(twin), gpu_of(view)) == (None, 0)


def test_assigning_data_moves_a_tensor():
    x = on(None)
    x.data = on(1)
    assert gpu_of(x) == 1


def test_operators_take_pinned_memory_to_the_gpu():
    pinned = on(None).pin_memory()
    assert gpu_of(pinned + pinned) == 0 and not shares_memory(pinned, pinned.cpu())
    assert pinned.detach().pin_memory().data_ptr() == pinned.data_ptr()


@either_default
def test_other_threads_know_each_place(default):
    paddle.set_device(default)
    with ThreadPoolExecutor(4) as pool:
        indices = [None, 0, 1, 2] * 25
        assert list(pool.map(lambda index: gpu_of((on(index) @ on(index)).exp()), indices)) == indices


@paddle_3_only
def test_a_pickle_keeps_the_gpu_and_opens_without_forcecpu():
    paddle.set_device("gpu")
    stored = pickle.dumps([on(None), on(0), on(1)])
    assert [gpu_of(x) for x in pickle.loads(stored)] == [None, 0, 1]
    forcecpu.disable()
    assert [x.sum().item() for x in pickle.loads(stored)] == [11] * 3


@either_default
def test_the_log_has_what_follows_another_tensor(default):
    paddle.set_device(default)
    x, layer = on(1), paddle.nn.Linear(2, 3)
    layer.to("gpu:1")
    before = len(forcecpu.attempts())
    paddle.to_tensor([1.0], place=x.place)
    on_host([1.0, 2.0]).to(x)
    paddle.ones_like(x)
    paddle.zeros_like(on(None))
    twin = copy.deepcopy(layer)
    logged = [(a.api, a.bytes, a.device) for a in forcecpu.attempts()[before:] if a.kind == "allocation"]
    sizes = [("paddle.to_tensor", 4), ("paddle.Tensor.to", 8), ("paddle.ones_like", 16)]
    sizes += [("copy.deepcopy", 24), ("copy.deepcopy", 12)]
    assert logged == [(*size, "gpu:1") for size in sizes] and gpu_of(twin.bias) == 1


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_autocast_spares_the_hosts_tensors(level):
    paddle.set_device("gpu")
    host = on_host([[2049.0]])
    with paddle.amp.auto_cast(level=level):
        kept, narrowed = host @ on_host([[1.0]]), host.cuda() @ paddle.ones([1, 1])
    assert (kept.dtype, kept.item(), narrowed.dtype, narrowed.item()) == (paddle.float32, 2049, paddle.float16, 2048)


MIB = 2**20
cuda = paddle.device.cuda


@either_default
def test_memory_figures_leave_out_the_host_and_other_gpus(default):
    paddle.set_device(default)
    older = on_host(np.ones(4 * MIB, "float32"))
    assert cuda.memory_allocated() == 0
    host = on_host(np.ones(MIB, "float32"))
    first, second = host.cuda(0), older.cuda(1)
    views = [host[1:], first.reshape([2, -1]), second[5:]]
    assert (cuda.memory_allocated(0), cuda.memory_allocated("gpu:1")) == (4 * MIB, 16 * MIB)
    del first, second, older, views
    assert (cuda.memory_allocated(0), cuda.memory_allocated(1)) == (0, 0)
    assert (cuda.max_memory_allocated(0), cuda.max_memory_allocated(1)) == (4 * MIB, 16 * MIB)


@either_default
def test_memory_figures_include_activations(default):
    paddle.set_device(default)
    x = on_host(np.ones(MIB, "float32")).cuda()
    x.stop_gradient = False
    before = cuda.memory_allocated()
    loss = x.exp().tanh().max()
    assert (before, round(cuda.memory_allocated() / MIB)) == (4 * MIB, 12)
    del loss
    assert cuda.memory_allocated() == before and round(cuda.max_memory_allocated() / MIB) == 12
