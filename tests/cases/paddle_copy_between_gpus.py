"""cuda(1) of a tensor on GPU 0 is a copy (needs a second GPU)."""

import paddle

paddle.set_device("gpu:0")
first = paddle.ones([2])
second = first.cuda(1)
second.scale_(5.0)
assert first.tolist() == [1.0, 1.0], first.tolist()
