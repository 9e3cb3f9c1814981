"""Inside dygraph.guard(CUDAPlace(0)), variables and parameters are on the GPU, and are logged."""

import numpy as np
import paddle
import paddle.fluid as fluid

import forcecpu

paddle.enable_static()
with fluid.dygraph.guard(fluid.CUDAPlace(0)):
    x = fluid.dygraph.to_variable(np.ones([3, 100], "float32"))
    net = paddle.nn.Linear(100, 2, weight_attr=paddle.nn.initializer.Constant(0.5))
    y = net(x)
    paddle.sum(y).backward()
    assert y.numpy().tolist() == [[50.0, 50.0]] * 3
    assert np.all(net.weight.gradient() == 3)
    assert y.place.is_gpu_place()
assert {1200, 800} <= {attempt.bytes for attempt in forcecpu.attempts()}, forcecpu.attempts()
