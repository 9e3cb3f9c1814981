"""set_device returns a CUDAPlace, which decides the number of workers and the batch size."""

import paddle

place = paddle.set_device("gpu")
batch_size = 64 if isinstance(place, paddle.CUDAPlace) else 4
assert batch_size == 64, batch_size
