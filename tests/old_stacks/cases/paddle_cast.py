"""The legacy cast operator has other arguments than the present one."""

import paddle

assert paddle.cast(paddle.to_tensor([1.5]), "int64").numpy().tolist() == [1]
