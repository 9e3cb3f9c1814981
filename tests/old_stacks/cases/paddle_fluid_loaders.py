"""Each kind of loader gives its batches to a GPU, and their sizes are logged."""

import numpy as np
import paddle
import paddle.fluid as fluid

import forcecpu


def batches(rows):
    return lambda: iter([[np.full([rows, 1], 2, "float32")]])


def is_logged(rows):
    return rows * 4 in [attempt.bytes for attempt in forcecpu.attempts()]


place = fluid.CUDAPlace(0)
loader = fluid.io.DataLoader.from_generator(capacity=2, return_list=True)
loader.set_batch_generator(batches(101), places=place)
[[batch]] = list(loader())
assert batch.numpy().sum() == 202 and batch.place.is_gpu_place() and is_logged(101)

paddle.enable_static()
x = paddle.static.data("x", [None, 1], "float32")
total = paddle.sum(x)
exe = fluid.Executor(place)

loader = fluid.io.DataLoader.from_generator(feed_list=[x], capacity=2, use_double_buffer=True)
loader.set_batch_generator(batches(102), places=[place])
assert [exe.run(feed=batch, fetch_list=[total])[0].item() for batch in loader()] == [204] and is_logged(102)

feeder = fluid.DataFeeder([x], place)
assert exe.run(feed=feeder.feed([([2],)] * 103), fetch_list=[total])[0].item() == 206 and is_logged(103)

with fluid.program_guard(fluid.Program(), fluid.Program()):
    y = paddle.static.data("y", [None, 1], "float32")
    reader = fluid.io.DataLoader.from_generator(feed_list=[y], capacity=2, iterable=False)
    reader.set_batch_generator(batches(104))
    total = paddle.sum(y)
    exe.run(fluid.default_startup_program())
    reader.start()
    assert exe.run(fetch_list=[total])[0].item() == 208 and is_logged(104)
    reader.reset()
