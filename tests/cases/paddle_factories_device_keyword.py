"""The Paddle 3 factories that take device=, with both 'gpu' and 'cuda' names."""

import paddle

rows = [
    paddle.zeros([2], device="gpu"),
    paddle.ones([2], device="cuda"),
    paddle.full([2], 2.0, device="gpu:0"),
    paddle.arange(2, dtype="float32", device=paddle.CUDAPlace(0)),
    paddle.eye(2, device="cuda:0")[0],
    paddle.ones_like(paddle.zeros([2]), device="gpu"),
    paddle.tensor([10.0, 20.0], device="cuda"),
]
assert paddle.add_n(rows).tolist() == [15.0, 25.0]
