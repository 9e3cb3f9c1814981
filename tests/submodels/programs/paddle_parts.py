"""Run on the fake GPU that computes, in fallback mode and with --only for Detector, Call and Owner."""

import copy
import pickle
import tempfile
import threading

import numpy as np
import paddle
import paddle_kernels
import pytest
from checks import run_all
from paddle import inference, nn

from forcecpu.selective import keep_on_cpu, on_cpu

MIB = 2**20
HALF = nn.initializer.Constant(0.5)


def fill(leaving):
    return paddle.empty([(paddle.base.core.gpu_memory_available() - leaving * MIB) // 4])


def where(*tensors):
    return {"gpu" if tensor.place.is_gpu_place() else "cpu" for tensor in tensors}


def close(on_gpu, expected):
    assert where(on_gpu) == {"gpu"}
    np.testing.assert_allclose(on_gpu.numpy(), np.asarray(expected), rtol=1e-5, atol=1e-6)


def numbers(*shape):
    return paddle.to_tensor(np.linspace(-1, 1, np.prod(shape), dtype="float32").reshape(shape))


class Plain(nn.Layer):
    def __init__(self, width=4):
        super().__init__()
        paddle.set_device("gpu")
        self.body = nn.Sequential(nn.Linear(4, width, HALF), nn.Linear(width, 4, HALF))
        self.body.to("gpu")
        self.offset = paddle.to_tensor([1.0, 2, 3, 4], place=paddle.CUDAPlace(0))

    def forward(self, x):
        return self.body(x) + self.offset + paddle.ones([4]).cuda()


class Detector(Plain):
    pass


class Pipeline(nn.Layer):
    def __init__(self, part):
        super().__init__()
        self.first, self.part, self.last = nn.Linear(4, 4, HALF), part, nn.Linear(4, 2, HALF)

    def forward(self, x):
        return self.last(self.part(self.first(x)))


class Call(nn.Layer):
    def forward(self, function, *args):
        return function(*args)


class Owner:
    def __init__(self):
        self.model = Plain()

    def predict(self, rows):
        loader = paddle.io.DataLoader(paddle.io.TensorDataset([paddle.to_tensor(rows)]), batch_size=2)
        (scores,) = [self.model(x) for (x,) in loader]
        return where(scores), scores, scores.cpu()


class Hungry(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4, HALF)

    def forward(self, x, before=lambda x: None):
        self.inputs = x
        before(x)
        return self.linear(x) + paddle.ones([16 * MIB])[:1]


def check_only_a_part_that_fills_the_gpu_runs_beside_the_rest():
    ballast = fill(leaving=40)
    model = Pipeline(Detector(2**21))
    model.to("gpu")
    assert (where(*model.part.parameters()), where(*model.last.parameters())) == ({"cpu"}, {"gpu"})
    assert where(model(numbers(1, 4))) == {"gpu"}
    assert paddle.device.cuda.max_memory_allocated() - ballast.size * 4 < MIB


def check_only_values_gradients_and_a_training_step():
    results = []
    for model in Pipeline(Detector()), Pipeline(Plain()):
        x, optimizer = numbers(3, 4), paddle.optimizer.Momentum(0.01, parameters=model.parameters())
        x.stop_gradient = False
        model(x).sum().backward()
        optimizer.step()
        results.append((x.grad, model(x), model.part.body[0](x), where(*model.part.parameters())))
    for ours, theirs in zip(*(each[:-1] for each in results)):
        close(ours, theirs)
    assert [each[-1] for each in results] == [{"cpu"}, {"gpu"}]
    assert results[0][0].numpy().tolist() == [[8] * 4] * 3


def check_only_containers_and_changes_in_place():
    def work(batch):
        assert where(batch["image"], batch["more"][0]) == {"cpu"}
        batch["image"].scale_(2)
        batch["more"][0].set_value(np.float32([7]))
        batch["new"] = batch["image"] + 1
        return [batch["image"], batch["image"].cpu()]

    image, other = numbers(2), numbers(1)
    batch = {"image": image, "more": (other,)}
    same, on_host = Call()(work, batch)
    assert same is image and where(on_host) == {"cpu"}
    assert Call()(lambda pinned: pinned.place.is_cpu_place(), on_host.pin_memory())
    close(image, [-2, 2]), close(other, [7]), close(batch["new"], [-1, 3])


def check_only_half_inputs_under_autocast():
    model, x = Detector(), paddle.to_tensor(np.ones((1, 4), "float16"))
    with paddle.amp.auto_cast():
        close(model(x), [[6, 7, 8, 9]])


def check_only_other_threads_and_later_code_keep_the_gpu():
    seen = []

    def work():
        thread = threading.Thread(target=lambda: seen.append(where(paddle.ones([1]), numbers(1))))
        thread.start()
        thread.join()
        seen.append(where(paddle.ones([1]), numbers(1)))

    Call()(work)
    inside, on_gpu, on_host = Owner().predict(np.ones((2, 4), "float32"))
    assert seen == [{"gpu"}, {"cpu"}] and inside == {"cpu"}
    close(on_gpu, [[6, 7, 8, 9]] * 2), close(on_gpu, on_host)
    assert where(paddle.ones([1]), paddle.Tensor(np.ones(1))) == {"gpu"} and paddle.get_device() == "gpu:0"


def check_only_copies_the_block_and_the_function():
    x = numbers(2, 4)
    expected = Plain()(x)
    with on_cpu():
        built = Plain()
    model = Detector()
    for each in (built, keep_on_cpu(Plain()), copy.deepcopy(model)):
        assert where(*each.parameters(), each.offset) == {"cpu"}
        close(each(x), expected)
    close(pickle.loads(pickle.dumps(keep_on_cpu(nn.ReLU())))(x), np.maximum(x.numpy(), 0))
    with tempfile.TemporaryDirectory() as folder:
        paddle.save(model.state_dict(), f"{folder}/weights")
        model.set_state_dict(paddle.load(f"{folder}/weights"))
    assert where(*model.parameters()) == {"cpu"}
    close(model(x), expected)


def check_fallback_while_building():
    ballast, small = fill(leaving=40), nn.Linear(4, 4)
    model = Plain(2**21)
    assert (where(*model.parameters()), where(*small.parameters())) == ({"cpu"}, {"gpu"})
    assert model.body[0].weight.name == "linear_1.w_0"
    assert paddle.device.cuda.memory_allocated() - ballast.size * 4 < MIB
    close(model(paddle.zeros([1, 4])), [[2, 3, 4, 5]])


def check_fallback_while_uploading():
    paddle.set_device("cpu")
    model = nn.Sequential(nn.Linear(4, 2**21, HALF), nn.Linear(2**21, 4, HALF))
    paddle.set_device("gpu")
    ballast = fill(leaving=50)
    model.to("gpu")
    assert where(*model.parameters()) == {"cpu"}
    assert paddle.device.cuda.memory_allocated() - ballast.size * 4 < MIB
    close(model(paddle.zeros([1, 4])), [[0] * 4])


def check_fallback_while_running():
    model, x, ballast = Hungry(), paddle.ones([1, 4]), fill(leaving=40)
    model.eval()
    close(model(x), [[3] * 4])
    assert where(*model.parameters()) == {"cpu"}
    del ballast


def check_refusal_training_or_a_changed_input():
    model, x, ballast = Hungry(), paddle.ones([1, 4]), fill(leaving=40)
    with pytest.raises(MemoryError):
        model(x)
    model.eval()
    with pytest.raises(MemoryError):
        model(x, lambda x: x.scale_(2))
    close(x, [[2] * 4])
    del ballast


def predictor_for(layer, shape, folder):
    paddle.jit.save(layer, f"{folder}/model", [paddle.static.InputSpec(shape, "float32", "x")])
    config = inference.Config(f"{folder}/model.pdmodel", f"{folder}/model.pdiparams")
    config.disable_glog_info()
    config.switch_ir_optim(False)
    config.enable_use_gpu(10, 0)
    return lambda: inference.create_predictor(config)


def predict(predictor, x):
    given, result = predictor.get_input_handle("x"), predictor.get_output_handle(predictor.get_output_names()[0])
    given.copy_from_cpu(x)
    predictor.run()
    return result.copy_to_cpu()


def check_fallback_a_predictor_that_does_not_fit():
    with tempfile.TemporaryDirectory() as folder:
        paddle.set_device("cpu")
        create = predictor_for(nn.Linear(4, 2**22, HALF), [1, 4], folder)
        paddle.set_device("gpu")
        ballast = fill(leaving=40)
        assert (predict(create(), np.ones((1, 4), "float32")) == 2).all()
    del ballast


def check_fallback_a_predictor_that_cannot_run():
    with tempfile.TemporaryDirectory() as folder:
        paddle.set_device("cpu")
        create = predictor_for(nn.Linear(4, 4096, HALF), [None, 4], folder)
        paddle.set_device("gpu")
        predictor, ballast = create(), fill(leaving=40)
        for value in (1, 2):
            assert (predict(predictor, np.full((4096, 4), value, "float32")) == 2 * value).all()
    del ballast


def check_only_a_predictor():
    with tempfile.TemporaryDirectory() as folder:
        paddle.set_device("cpu")
        predictor = Call()(predictor_for(nn.Linear(4, 2, HALF), [1, 4], folder))
        assert predict(predictor, np.ones((1, 4), "float32")).tolist() == [[2, 2]]
    assert paddle.device.cuda.max_memory_allocated() == 0
    close(predictor.clone().run([paddle.ones([1, 4]).cuda()])[0], [[2, 2]])


if __name__ == "__main__":
    paddle_kernels.install()
    run_all(globals())
