"""A predictor that was configured for the GPU and TensorRT gives its model's answer, and its weights are logged."""

import tempfile

import numpy as np
import paddle
from paddle import inference

import forcecpu

with tempfile.TemporaryDirectory() as folder:
    net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(3.0))
    paddle.jit.save(net, folder + "/net", input_spec=[paddle.static.InputSpec([None, 2])])
    config = inference.Config(folder + "/net.pdmodel", folder + "/net.pdiparams")
    config.enable_use_gpu(200, 0)
    config.enable_tensorrt_engine(workspace_size=1 << 20, precision_mode=inference.Config.Precision.Half)
    config.enable_memory_optim()
    config.switch_use_feed_fetch_ops(False)
    config.disable_glog_info()
    first, pool = inference.create_predictor(config), inference.PredictorPool(config, 2)
for predictor in (first, first.clone(), pool.retrive(1)):
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(np.array([[1, 2]], "float32"))
    predictor.run()
    assert predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu().tolist() == [[9.0]]
assert any("create_predictor" in attempt.api and attempt.bytes for attempt in forcecpu.attempts()), forcecpu.attempts()
