"""CUDAPinnedPlace and Tensor.pin_memory() stage data for the GPU."""

import paddle

a = paddle.to_tensor([1.0, 2.0], place=paddle.CUDAPinnedPlace())
b = paddle.to_tensor([3.0, 4.0]).pin_memory()
assert (a.cuda() * b.cuda()).tolist() == [3.0, 8.0]
