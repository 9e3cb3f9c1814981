"""A predictor configured with enable_use_gpu runs a model the script exported."""

import tempfile

import numpy as np
import paddle
from paddle import inference

with tempfile.TemporaryDirectory() as folder:
    net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(3.0))
    paddle.jit.save(net, f"{folder}/net", input_spec=[paddle.static.InputSpec([None, 2])])
    config = inference.Config(f"{folder}/net.json", f"{folder}/net.pdiparams")
    config.enable_use_gpu(100, 0)
    predictor = inference.create_predictor(config)
predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(np.array([[1, 2]], "float32"))
predictor.run()
assert predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu().tolist() == [[9.0]]
