"""A portable script uses float16 on a CUDA build and float32 otherwise."""

import paddle

on_gpu = paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count() > 0
paddle.set_device("gpu" if on_gpu else "cpu")
x = paddle.to_tensor([[1.0, 2.0]], dtype="float16" if on_gpu else "float32")
assert paddle.matmul(x, x * x, transpose_y=True).astype("float32").item() == 9.0
