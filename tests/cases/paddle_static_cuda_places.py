"""static.cuda_places() gives the executor's place and the number of shards."""

import numpy as np
import paddle

paddle.enable_static()
places = paddle.static.cuda_places([0])
per_gpu = 4 // len(places)
x = paddle.static.data("x", [per_gpu], "float32")
y = x * x
exe = paddle.static.Executor(paddle.static.cuda_places()[0])
(out,) = exe.run(feed={"x": np.arange(per_gpu, dtype="float32")}, fetch_list=[y])
assert out.tolist() == [0.0, 1.0, 4.0, 9.0]
