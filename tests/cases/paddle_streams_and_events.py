"""A side stream does the work between two timing events."""

import paddle

paddle.set_device("gpu")
side = paddle.device.Stream()
start, stop = paddle.device.Event(enable_timing=True), paddle.device.Event(enable_timing=True)
start.record(side)
with paddle.device.stream_guard(side):
    y = paddle.ones([3]) * 4
stop.record(side)
paddle.device.synchronize()
print(f"{start.elapsed_time(stop):.3f} ms")
assert y.tolist() == [4.0, 4.0, 4.0]
