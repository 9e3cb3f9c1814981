"""A GPU adds a large image's values in a tree, so its norms do not drift."""

import numpy as np
import paddle
from paddle import nn

paddle.set_device("gpu")
values = np.random.default_rng(0).uniform(0.7, 0.9, (1, 1, 1024, 1024)).astype("float32")
expected = (values - values.mean(dtype="float64")) / np.sqrt(values.var(dtype="float64") + 1e-5)
for norm in (nn.GroupNorm(1, 1), nn.InstanceNorm2D(1), nn.LayerNorm([1024, 1024])):
    result = norm(paddle.to_tensor(values, stop_gradient=False))
    assert result.dtype == paddle.float32 and np.abs(result.numpy() - expected).max() < 1e-5, norm
    result.sum().backward()
    assert norm.bias.grad.numpy().sum() == 2**20
