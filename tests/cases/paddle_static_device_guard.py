"""static.device_guard places some operators on the GPU, and the executor takes a place string."""

import paddle

paddle.enable_static()
with paddle.static.device_guard("cpu"):
    base = paddle.full([2], 3.0)
with paddle.static.device_guard("gpu:0"):
    out = base * base + 1
assert paddle.static.Executor("gpu:0").run(fetch_list=[out])[0].tolist() == [10.0, 10.0]
