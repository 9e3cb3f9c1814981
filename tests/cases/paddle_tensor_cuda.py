"""Tensor.cuda() with an index and keywords."""

import paddle

x = paddle.to_tensor([1.0, 2.0]).cpu()
moved = [x.cuda(), x.cuda(0), x.cuda(device_id=0, blocking=True)]
assert paddle.add_n(moved).cpu().numpy().tolist() == [3.0, 6.0]
