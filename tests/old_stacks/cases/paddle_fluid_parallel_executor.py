"""A ParallelExecutor has one place for each GPU, whatever CPU_NUM says. Paddle 2.5 no longer has the class."""

import os

import numpy as np
import paddle
import paddle.fluid as fluid

os.environ["CPU_NUM"] = "4"
paddle.enable_static()
x = paddle.static.data("x", [None, 2], "float32")
loss = paddle.sum(paddle.static.nn.fc(x, 1, weight_attr=paddle.nn.initializer.Constant(1.0), bias_attr=False))
fluid.optimizer.SGD(0.5).minimize(loss)
fluid.Executor(fluid.CUDAPlace(0)).run(fluid.default_startup_program())
executor = fluid.ParallelExecutor(use_cuda=True, loss_name=loss.name)
assert executor.device_count == 1
feed = {"x": np.array([[1.0, 2.0]] * 4, "float32")}
assert [executor.run([loss.name], feed=feed)[0].tolist() for _ in range(2)] == [[12.0], [-28.0]]
