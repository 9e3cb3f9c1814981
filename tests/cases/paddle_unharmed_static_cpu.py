"""A CPU static program and a loader, with places told apart by isinstance()."""

import numpy as np
import paddle

place = paddle.CPUPlace()
copies = 8 if isinstance(place, paddle.CUDAPlace) else 2
batches = paddle.io.DataLoader(paddle.io.TensorDataset([paddle.ones([4, 1])]), places=place, batch_size=copies)
assert [batch[0].sum().item() for batch in batches] == [2.0, 2.0]
paddle.enable_static()
y = paddle.static.data("x", [2], "float32") * 3
(out,) = paddle.static.Executor(place).run(feed={"x": np.ones(2, "float32")}, fetch_list=[y])
assert out.tolist() == [3.0, 3.0]
