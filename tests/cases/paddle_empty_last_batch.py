"""Slicing leaves an empty last batch, which goes through the model like any other."""

import numpy as np
import paddle

paddle.set_device("gpu")
net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(2.0))
rows = np.arange(8, dtype="float32").reshape(4, 2)
outputs = [net(paddle.to_tensor(rows[i : i + 2]).cuda()).numpy() for i in range(0, len(rows) + 1, 2)]
assert [o.shape for o in outputs] == [(2, 1), (2, 1), (0, 1)]
assert np.concatenate(outputs).ravel().tolist() == [2.0, 10.0, 18.0, 26.0]
