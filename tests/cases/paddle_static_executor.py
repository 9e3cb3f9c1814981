"""A static program is trained for a step by Executor(CUDAPlace(0))."""

import numpy as np
import paddle

paddle.enable_static()
x = paddle.static.data("x", [None, 2], "float32")
net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(1.0), bias_attr=False)
loss = net(x).sum()
paddle.optimizer.SGD(0.5).minimize(loss)
exe = paddle.static.Executor(paddle.CUDAPlace(0))
exe.run(paddle.static.default_startup_program())
feed = {"x": np.array([[1.0, 2.0]], "float32")}
assert [exe.run(feed=feed, fetch_list=[loss])[0].item() for _ in range(2)] == [3.0, 0.5]
