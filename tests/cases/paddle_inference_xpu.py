"""A predictor configured with enable_xpu (needs an XPU machine, not a CUDA one)."""

import tempfile

import numpy as np
import paddle
from paddle import inference

with tempfile.TemporaryDirectory() as folder:
    net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(2.0))
    paddle.jit.save(net, f"{folder}/net", input_spec=[paddle.static.InputSpec([None, 2], name="x")])
    config = inference.Config(f"{folder}/net.json", f"{folder}/net.pdiparams")
    config.enable_xpu(10 * 2**20)
    config.set_xpu_device_id(0)
    predictor = inference.create_predictor(config)
predictor.get_input_handle("x").copy_from_cpu(np.array([[1, 3]], "float32"))
predictor.run()
assert abs(predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu().item() - 8) < 0.01
