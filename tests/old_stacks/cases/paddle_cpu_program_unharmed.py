"""A random initialiser counts the GPUs, which fails under CUDA_VISIBLE_DEVICES=-1 where there is a driver."""

import paddle

paddle.set_device("cpu")
net = paddle.nn.Linear(4, 2)
assert net(paddle.zeros([1, 4])).numpy().tolist() == [[0.0, 0.0]]
