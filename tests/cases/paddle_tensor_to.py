"""Tensor.to() with GPU strings, places, dtypes and another tensor."""

import paddle

x = paddle.to_tensor([1.5, 2.5])
same = [x.to("gpu"), x.to("gpu:0"), x.to(paddle.CUDAPlace(0)), x.to(device="gpu", blocking=True)]
whole = x.to("gpu", "int64")
assert paddle.add_n(same).tolist() == [6.0, 10.0]
assert (whole + x.to(whole)).tolist() == [2, 4]
