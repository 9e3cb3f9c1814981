"""float16 tensors go through operators that have only GPU kernels for that type."""

import paddle

paddle.set_device("gpu")
x = paddle.to_tensor([[1.0, -2.0], [3.0, 4.0]], dtype="float16")
assert paddle.abs(x * x + x).astype("float32").tolist() == [[2.0, 2.0], [12.0, 20.0]]
assert paddle.matmul(x, x).mean().astype("float32").item() == 2.5
