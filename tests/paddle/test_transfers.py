"""A move between the host and the GPU copies, and no other does."""

import copy
import gc

import numpy as np
import paddle

from tests.paddle.helpers import PADDLE_3, allocations, close, is_on_gpu, on_host, paddle_3_only, shares_memory


def _placement_follows_operators():
    host = on_host([[1.0, 2.0]])
    gpu = host.cuda()
    derivations = [lambda x: x + x, lambda x: x * 2, lambda x: x[0], lambda x: x.T, paddle.exp, copy.deepcopy]
    derivations += [lambda x: x.detach(), lambda x: x.data, paddle.zeros_like, lambda x: paddle.concat([x, x])]
    derivations += [
        lambda x: paddle.split(x, 2, 1)[1],
        lambda x: x.topk(1)[1],
        lambda x: paddle.nn.functional.adaptive_avg_pool2d(x[None, None], 1),
        lambda x: x.astype("float16") * 2,
    ]
    derivations += [lambda x: paddle.to_tensor([1.0], place=x.place), lambda x: paddle.matmul(x, x.T)]
    for number, derive in enumerate(derivations):
        assert (is_on_gpu(derive(host)), is_on_gpu(derive(gpu))) == (False, True), number
        result = derive(gpu)
        assert result.cuda() is result
    assert is_on_gpu(host + gpu)


def test_results_stay_on_their_inputs_device_when_the_default_is_the_host():
    paddle.set_device("cpu")
    _placement_follows_operators()


def test_results_stay_on_their_inputs_device_when_the_default_is_the_gpu():
    paddle.set_device("gpu")
    _placement_follows_operators()


def test_tensors_keep_their_placement_when_the_default_changes():
    paddle.set_device("cpu")
    early = paddle.ones([1]) * 2
    paddle.set_device("gpu")
    late = paddle.ones([1]) * 2
    paddle.set_device("cpu")
    assert (is_on_gpu(early), is_on_gpu(late), is_on_gpu(paddle.ones([1]))) == (False, True, False)


def test_a_download_of_a_result_is_a_snapshot():
    paddle.set_device("gpu")
    total = paddle.ones([2]) + 1
    snapshot = total.cpu()
    total.scale_(10.0)
    assert (snapshot.tolist(), total.tolist()) == ([2.0, 2.0], [20.0, 20.0])


def test_gradients_are_on_their_parameters_device():
    paddle.set_device("cpu")
    layer = paddle.nn.Linear(1, 1)
    layer.to("gpu")
    layer(on_host([[3.0]]).cuda()).backward()
    snapshot = layer.weight.grad.cpu()
    layer.clear_gradients()
    assert snapshot.tolist() == [[3.0]]


def test_cuda_of_a_result_keeps_the_gradient_when_no_device_was_set():
    layer = paddle.nn.Linear(1, 1)
    layer(paddle.to_tensor([[3.0]])).cuda().backward()
    assert layer.weight.grad.tolist() == [[3.0]]


def test_to_takes_the_placement_of_another_tensor():
    paddle.set_device("cpu")
    gpu = on_host([1], "int64").cuda()
    moved = on_host([2.5]).to(gpu)
    assert (is_on_gpu(moved), moved.tolist()) == (True, [2])
    assert not is_on_gpu(moved.to(on_host([1.0])))


def test_to_changes_the_tensor_itself_only_in_paddle_2():
    x = on_host([1.0])
    assert is_on_gpu(x.to("gpu", "float64"))
    assert is_on_gpu(x) != PADDLE_3
    assert allocations() == [("paddle.Tensor.to", 8)]


@paddle_3_only
def test_to_takes_a_tensors_place_or_device():
    for default in ("gpu", "cpu"):
        paddle.set_device(default)
        host = on_host([1.0])
        gpu = host.cuda()
        for where in (lambda x: x.place, lambda x: x.device):
            assert gpu.to(where(gpu)) is gpu and host.to(where(host)) is host
            assert is_on_gpu(host.to(where(gpu))) and not is_on_gpu(gpu.to(where(host)))
        assert not shares_memory(gpu.to("gpu", copy=True), gpu)


def test_pinning_copies():
    host = on_host([1.0])
    pinned = host.pin_memory()
    assert not shares_memory(host, pinned) and not shares_memory(pinned, pinned.cuda())


def test_the_tensor_class_takes_a_place():
    paddle.set_device("cpu")
    assert is_on_gpu(paddle.Tensor(np.ones(2, "float32"), paddle.CUDAPlace(0)))
    assert allocations() == [("paddle.Tensor", 8)]


def test_sparse_tensors_are_logged():
    sparse = paddle.sparse.sparse_coo_tensor([[0], [1]], [2.0], [2, 2], place="gpu")
    assert sparse.to_dense().tolist() == [[0.0, 2.0], [0.0, 0.0]]
    assert allocations()


def test_a_layer_moves_in_place_and_is_counted_once():
    paddle.set_device("cpu")
    layer = paddle.nn.Sequential(paddle.nn.Linear(2, 3), paddle.nn.BatchNorm1D(3))
    weight = layer[0].weight
    view, values = weight.reshape([6]), weight.numpy()
    layer.to("gpu")
    layer.to(paddle.CUDAPlace(0))
    assert layer[0].weight is weight and is_on_gpu(weight) and not shares_memory(view, weight)
    close(weight, values)
    assert allocations() == [("paddle.nn.Layer.to", (6 + 3 + 4 * 3) * 4)], allocations()


def test_a_layers_weights_are_not_held_twice():
    paddle.set_device("cpu")
    constant = paddle.nn.initializer.Constant(1.0)
    layer = paddle.nn.Sequential(*[paddle.nn.Linear(512, 512, weight_attr=constant) for _ in range(16)])
    gc.collect()
    core = paddle.base.core
    before = core.host_memory_stat_current_value("Allocated", 0)
    layer.to("gpu")
    assert before > 16 * 2**20
    assert core.host_memory_stat_current_value("Allocated", 0) == before
    assert core.host_memory_stat_peak_value("Allocated", 0) < 1.15 * before


def test_an_empty_batch_goes_through_a_convolutional_model():
    paddle.set_device("gpu")
    nn = paddle.nn
    net = nn.Sequential(
        nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.ReLU(), nn.MaxPool2D(2), nn.Flatten(), nn.Linear(2, 3)
    )
    net.eval()
    assert nn.functional.softmax(net(paddle.to_tensor(np.zeros((0, 1, 4, 4), "float32")))).numpy().shape == (0, 3)


def test_compiled_functions_move_tensors_and_pass_placements_on():
    paddle.set_device("cpu")
    gpu = on_host([1.0]).cuda()

    def shift(x):
        return x.cuda() + paddle.ones([1])

    for options in ({"full_graph": True}, {"full_graph": False}) if PADDLE_3 else ({"full_graph": True},):
        result = paddle.jit.to_static(shift, **options)(gpu)
        assert result.tolist() == [2.0] and is_on_gpu(result)


def test_a_layer_on_the_gpu_is_exported_and_loaded():
    paddle.set_device("gpu")
    net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(2.0))
    x = on_host([[1.0, 2.0]]).cuda()
    paddle.jit.save(net, "./net", input_spec=[paddle.static.InputSpec([None, 2])])
    result = paddle.jit.load("./net")(x)
    assert result.tolist() == [[6.0]] and is_on_gpu(result)


def test_the_tensor_class_uses_the_default_place():
    paddle.set_device("gpu")
    x = paddle.Tensor(np.ones((2, 2), "float16"))
    assert is_on_gpu(x) and allocations() == [("paddle.Tensor", 8)]
    close(x @ x, [[2, 2], [2, 2]])


def test_sparse_tensors_change_placement():
    paddle.set_device("gpu")
    dense = paddle.to_tensor([[0.0, 2], [3, 0]])
    for x in (dense.to_sparse_coo(2), dense.to_sparse_csr()):
        close(x.cpu().cuda().to_dense(), dense)
        assert not shares_memory(x.values(), x.cpu().values())


def test_dlpack_keeps_a_tensors_placement():
    paddle.set_device("gpu")
    dlpack = paddle.utils.dlpack
    assert is_on_gpu(dlpack.from_dlpack(dlpack.to_dlpack(paddle.ones([2]))))
