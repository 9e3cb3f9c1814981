"""A draw on the GPU is logged, and does not disturb the host's stream."""

import paddle

import forcecpu


def draw(device, how):
    paddle.set_device(device)
    return how([23]).numpy().tolist()


for how in (paddle.rand, paddle.randn):
    draw("gpu", how)
    paddle.seed(3)
    alone = draw("cpu", how)
    paddle.seed(3)
    first = draw("gpu", how)
    assert draw("cpu", how) == alone != first
assert [attempt.bytes for attempt in forcecpu.attempts()].count(92) == 4, forcecpu.attempts()
