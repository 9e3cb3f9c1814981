"""with_data_parallel splits the batch between its places, and averages their gradients."""

import numpy as np
import paddle
import paddle.fluid as fluid

paddle.enable_static()
x = paddle.static.data("x", [None, 2], "float32")
loss = paddle.sum(paddle.static.nn.fc(x, 1, weight_attr=paddle.nn.initializer.Constant(1.0), bias_attr=False))
fluid.optimizer.SGD(0.5).minimize(loss)
places = fluid.cuda_places([0, 1])
exe = fluid.Executor(places[0])
exe.run(fluid.default_startup_program())
program = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss_name=loss.name, places=places)
feed = {"x": np.array([[1.0, 2.0], [3.0, 2.0]], "float32")}
losses = [exe.run(program, feed=feed, fetch_list=[loss.name])[0].tolist() for _ in range(2)]
assert losses == [[3.0, 5.0], [0.0, 0.0]], losses
