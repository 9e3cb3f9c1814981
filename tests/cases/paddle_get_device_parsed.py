"""The GPU index is parsed out of get_device() and fed back."""

import paddle

paddle.set_device("gpu:0")
index = int(paddle.get_device().split(":")[1])
x = paddle.to_tensor([1, 2, 3], place=paddle.CUDAPlace(index))
assert x.cumsum().tolist() == [1, 3, 6]
