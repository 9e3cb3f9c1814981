"""Rewinding the GPU's generator leaves the host's alone."""

import paddle

paddle.set_device("gpu")
state, draws = paddle.get_cuda_rng_state(), []
for _ in range(2):
    paddle.set_cuda_rng_state(state)
    paddle.set_device("cpu")
    draws.append(paddle.randperm(50).tolist())
    paddle.set_device("gpu")
assert draws[0] != draws[1]
