"""paddle.set_device('gpu') in its usual spellings, with the returned place reused."""

import paddle

paddle.set_device("gpu")
paddle.device.set_device("gpu:0")
place = paddle.set_device(paddle.get_device())
x = paddle.to_tensor([[1.0, 2.0]], place=place)
assert paddle.matmul(x, paddle.full([2, 1], 3.0)).item() == 9.0
