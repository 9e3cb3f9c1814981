"""A predictor configured for the GPU and TensorRT (needs a TensorRT build)."""

import tempfile

import numpy as np
import paddle
from paddle import inference

with tempfile.TemporaryDirectory() as folder:
    net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(2.0))
    paddle.jit.save(net, f"{folder}/net", input_spec=[paddle.static.InputSpec([None, 2], name="x")])
    config = inference.Config(f"{folder}/net.json", f"{folder}/net.pdiparams")
    config.enable_use_gpu(100, 0)
    config.enable_tensorrt_engine(workspace_size=1 << 20, precision_mode=inference.PrecisionType.Float32)
    config.set_trt_dynamic_shape_info({"x": [1, 2]}, {"x": [8, 2]}, {"x": [1, 2]})
    predictor = inference.create_predictor(config)
    predictor.get_input_handle("x").copy_from_cpu(np.array([[1, 3]], "float32"))
    predictor.run()
assert predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu().tolist() == [[8.0]]
