"""The torch-style paddle.cuda namespace of Paddle 3."""

import paddle

paddle.cuda.set_device(0)
paddle.cuda.manual_seed_all(3)
free, total = paddle.cuda.mem_get_info()
print(paddle.cuda.get_device_name(), free / total, paddle.cuda.max_memory_allocated())
x = paddle.arange(3).cuda(paddle.cuda.current_device())
paddle.cuda.synchronize()
paddle.cuda.empty_cache()
assert (x * 5).tolist() == [0, 5, 10]
