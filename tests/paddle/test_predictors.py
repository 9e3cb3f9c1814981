"""Predictors that were configured for an accelerator."""

import os

import numpy as np
import paddle
import pytest
from paddle import inference

import forcecpu
from tests.paddle.helpers import PADDLE_3, allocations, close


class Upsampler(paddle.nn.Layer):
    """On Paddle 3.3, oneDNN cannot run an interpolation by a factor."""

    def __init__(self, factor):
        super().__init__()
        self.factor = factor
        self.conv = paddle.nn.Conv2D(1, 2, 3)

    def forward(self, x):
        x = self.conv(x)
        return paddle.nn.functional.interpolate(x, scale_factor=self.factor) if self.factor else x


def export(factor=None):
    """A config for the model, an input, and the right answer."""
    paddle.set_device("cpu")
    net = Upsampler(factor)
    x = np.arange(16, dtype="float32").reshape(1, 1, 4, 4)
    expected = net(paddle.to_tensor(x)).numpy()
    paddle.jit.save(net, "./net", input_spec=[paddle.static.InputSpec([None, 1, None, None], name="x")])
    return inference.Config("net.json" if PADDLE_3 else "net.pdmodel", "net.pdiparams"), x, expected


def answer(predictor, x):
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def test_tensorrt_and_its_settings_are_swallowed():
    config, x, expected = export()
    config.enable_memory_optim()
    config.enable_use_gpu(200, 1, inference.PrecisionType.Half)
    config.enable_tensorrt_engine(precision_mode=inference.PrecisionType.Half)
    config.enable_tuned_tensorrt_dynamic_shape("absent.pbtxt", True)
    config.enable_tensorrt_memory_optim()
    config.enable_low_precision_io(True)
    predictor = inference.create_predictor(config)
    close(answer(predictor, x), expected, 1e-4)
    assert isinstance(predictor, inference.Predictor)
    assert allocations() == [
        ("paddle.inference.Config.enable_use_gpu", 200 * 2**20),
        ("paddle.inference.create_predictor", os.path.getsize("net.pdiparams")),
    ]


def test_other_accelerators_are_swallowed():
    config, x, expected = export()
    for enable in (lambda c: c.enable_xpu(), lambda c: c.enable_custom_device("npu", 1), lambda c: c.enable_ipu()):
        other = inference.Config(config)
        enable(other)
        close(answer(inference.create_predictor(other), x), expected, 1e-4)
    assert [attempt.device for attempt in forcecpu.attempts() if attempt.kind == "device"] == ["xpu", "npu:1", "ipu"]


def test_handles_outlive_the_retreat_from_onednn():
    config, x, expected = export(factor=2)
    config.enable_use_gpu(100, 0)
    predictor = inference.create_predictor(config)
    given, result = predictor.get_input_handle("x"), predictor.get_output_handle(predictor.get_output_names()[0])
    for scale in (1, 0, 1):
        given.reshape(x.shape)
        given.copy_from_cpu(x * scale)
        predictor.run()
        close(result.copy_to_cpu(), expected * scale, 1e-4)


def test_clones_pools_and_tensor_inputs():
    config, x, expected = export(factor=2)
    config.enable_use_gpu(100, 0)
    close(answer(inference.create_predictor(inference.Config(config)).clone(), x), expected, 1e-4)
    close(inference.create_predictor(config).run([paddle.to_tensor(x)])[0], expected, 1e-4)
    pool = inference.PredictorPool(config, 2)
    close(answer((pool.retrieve if PADDLE_3 else pool.retrive)(1), x), expected, 1e-4)


def test_a_bad_input_still_raises_paddles_error():
    config, x, expected = export()
    config.enable_use_gpu(100, 0)
    predictor = inference.create_predictor(config)
    with pytest.raises(ValueError, match="channels"):
        answer(predictor, np.ones((1, 3, 4, 4), "float32"))
    close(answer(predictor, x), expected, 1e-4)


def test_the_threads_and_onednn_are_chosen_unless_the_user_chose():
    from forcecpu.frameworks.paddle.inference.config import ported

    config = inference.Config()
    config.enable_use_gpu(100, 0)
    os.environ["OMP_NUM_THREADS"] = "3"
    assert (ported(config, True).cpu_math_library_num_threads(), ported(config, True).mkldnn_enabled()) == (3, True)
    config.set_cpu_math_library_num_threads(1)
    config.disable_mkldnn()
    assert (ported(config, True).cpu_math_library_num_threads(), ported(config, True).mkldnn_enabled()) == (1, False)


def test_a_cpu_predictor_is_paddles_own():
    config, _, _ = export()
    config.enable_use_gpu(100, 0)
    config.disable_gpu()
    assert type(inference.create_predictor(config)) is inference.Predictor


def test_a_download_of_an_output_survives_the_next_run():
    config, x, expected = export()
    config.enable_use_gpu(100, 0)
    assert config.use_gpu()
    predictor = inference.create_predictor(config)
    first = predictor.run([paddle.to_tensor(x).cuda()])[0].cpu()
    predictor.run([paddle.to_tensor(-x).cuda()])
    close(first, expected)


class Mixed(paddle.nn.Layer):
    def __init__(self, dtype):
        super().__init__()
        self.upsampler = Upsampler(2.0).to(dtype=dtype)
        self.norm = paddle.nn.BatchNorm2D(2)
        self.register_buffer("steps", paddle.to_tensor([3]))

    def forward(self, x):
        half = paddle.full([1], 0.5, x.dtype)
        y = self.norm(self.upsampler(x)) * half + half
        return y.astype("float32") * self.steps.astype("float32"), y


def test_a_model_that_was_exported_in_half_precision():
    paddle.set_device("gpu")
    for dtype in ("float16", "bfloat16"):
        net, x = Mixed(dtype), paddle.rand([1, 1, 4, 4]).astype(dtype)
        net.eval()
        expected = net(x)
        paddle.jit.save(net, f"./{dtype}", input_spec=[paddle.static.InputSpec([None, 1, 4, 4], dtype, "x")])
        config = inference.Config(dtype + (".json" if PADDLE_3 else ".pdmodel"), f"{dtype}.pdiparams")
        config.enable_use_gpu(100, 0)
        predictor = inference.create_predictor(config).clone()
        answer(predictor, x.numpy())
        arrays = [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]
        for results in (list(map(paddle.to_tensor, arrays)), predictor.run([x])):
            assert len(results) == len(expected)
            for result, wanted in zip(results, expected):
                assert result.dtype == wanted.dtype
                close(result, wanted, 5e-2)
