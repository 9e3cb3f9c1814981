"""Tensor.cuda() and Tensor.cpu() copy, so in-place math leaves the original alone."""

import paddle

host = paddle.to_tensor([1.0, 2.0], place=paddle.CPUPlace())
onboard = host.cuda()
snapshot = onboard.cpu()
onboard.scale_(10.0)
assert onboard.tolist() == [10.0, 20.0]
assert (host.tolist(), snapshot.tolist()) == ([1.0, 2.0], [1.0, 2.0])
