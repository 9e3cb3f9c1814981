"""Tensors and layers move to the GPU and back, as copies, and each upload is logged."""

import numpy as np
import paddle

import forcecpu

paddle.set_device("cpu")
host = paddle.to_tensor(np.ones([11], "float32"))
there = host.cuda()
back = there.cpu()
there[0] = 5.0
assert [each.numpy()[0] for each in (host, there, back)] == [1, 5, 1]
assert there.place.is_gpu_place() and (there + 1).place.is_gpu_place()
assert paddle.to_tensor(np.ones([13], "float32"), place=paddle.CUDAPlace(0)).place.is_gpu_place()
net = paddle.nn.Linear(11, 3, weight_attr=paddle.nn.initializer.Constant(2.0))
net.to("gpu:0")
paddle.set_device("gpu")
assert net.weight.place.is_gpu_place() and net(there).numpy().tolist() == [30.0] * 3
assert paddle.zeros([17]).place.is_gpu_place()
sizes = {attempt.bytes for attempt in forcecpu.attempts()}
assert {44, 52, 68} <= sizes and sizes & {132, 144}, forcecpu.attempts()
