"""paddle.device.cuda memory statistics are cleared and logged."""

import paddle

x = paddle.arange(4, dtype="float32")
paddle.device.cuda.empty_cache()
paddle.device.cuda.synchronize()
print(f"{paddle.device.cuda.max_memory_allocated() // 2**20} MiB", paddle.device.cuda.memory_allocated(0) / 1e6)
print(paddle.device.cuda.max_memory_reserved("gpu:0") - paddle.device.cuda.memory_reserved())
assert x.sum().item() == 6.0
