"""A model converted to SyncBatchNorm is run in training mode on one GPU."""

import numpy as np
import paddle

paddle.set_device("gpu")
net = paddle.nn.SyncBatchNorm.convert_sync_batchnorm(paddle.nn.Sequential(paddle.nn.BatchNorm2D(1)))
out = net(paddle.to_tensor([1.0, 5.0]).reshape([2, 1, 1, 1]))
assert np.allclose(out.numpy().ravel(), [-1.0, 1.0], atol=1e-3)
