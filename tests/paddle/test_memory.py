"""--memory: what counts, and which parts it names."""

import numpy as np
import paddle
import pytest
from paddle import inference, nn

from tests.harness.measuring import measure, targets
from tests.paddle.helpers import PADDLE_3

KIB = 1024


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias_attr=False)


class Detector(nn.Layer):
    def __init__(self):
        super().__init__()
        self.up, self.down = linear(256, 1024), linear(1024, 256)

    def forward(self, x):
        return self.down(self.up(x))


class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.layer = linear(256, 256)

    def forward(self, x):
        return self.layer(x)


class Service:
    def __init__(self, on_gpu):
        config = inference.Config("net.json" if PADDLE_3 else "net.pdmodel", "net.pdiparams")
        config.enable_use_gpu(8000, 0) if on_gpu else config.disable_gpu()
        self.predictor = inference.create_predictor(config)

    def run(self):
        self.predictor.get_input_handle("x").copy_from_cpu(np.ones((256, 256), "float32"))
        self.predictor.run()


def kib(parts):
    return {name: (round(part["weights"] / KIB), round(part["working"] / KIB)) for name, part in parts.items()}


def test_the_default_device_counts_without_a_request(capfd):
    """A CPU build has no such default, but the GPU build that the question is about has."""
    peak, parts = measure(paddle.no_grad()(lambda: nn.Sequential(Detector(), Classifier())(paddle.ones([64, 256]))))
    assert kib(parts) == {"Sequential.0": (2048, 256 + 64), "Sequential.1": (256, 64)}
    assert peak["bytes"] == pytest.approx((2048 + 256 + 64 + 256 + 64) * KIB, rel=0.02)
    assert capfd.readouterr().err.endswith(f" --only {__name__}.Detector\n")


@pytest.mark.parametrize("first", ["cpu", "gpu"])
def test_training_counts_gradients_and_state_but_not_a_model_on_the_host(first):
    def program():
        models = {}
        for device in (first, *{"cpu", "gpu"} - {first}):
            paddle.set_device(device)
            models[device] = Detector() if device == "cpu" else Classifier()
        paddle.set_device("cpu")
        features = models["cpu"](paddle.ones([256, 256]))
        paddle.set_device("gpu")
        optimiser = paddle.optimizer.Adam(parameters=models["gpu"].parameters())
        models["gpu"](features[:1].detach().cuda()).sum().backward()
        optimiser.step()

    peak, parts = measure(program)
    assert kib(parts) == {"Classifier": pytest.approx((256, 3 * 256), abs=4)}
    assert peak["bytes"] == pytest.approx(4 * 256 * KIB, rel=0.05)


def test_a_predictor_is_a_part_unless_it_is_for_the_cpu():
    paddle.set_device("cpu")
    paddle.jit.save(Detector(), "./net", input_spec=[paddle.static.InputSpec([None, 256], name="x")])

    def program():
        services = [Service(on_gpu=False), Service(on_gpu=True)]
        for service in services:
            service.run()

    peak, parts = measure(program)
    assert targets(parts) == {"Service": "Service"}
    assert parts["Service"]["weights"] == pytest.approx(2048 * KIB, rel=0.02)
    # The weights, the input, and activations of 1024 and 256 KiB.
    assert 2048 + 256 + 256 <= peak["bytes"] / KIB < 4096
