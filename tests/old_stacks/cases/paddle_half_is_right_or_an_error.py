"""float16 gives the GPU's dtype and value, or below Paddle 2.4 an error that names the cause."""

import numpy as np
import paddle

import forcecpu


def product():
    x = paddle.to_tensor(np.full([2, 4], 0.5, "float16"))
    return paddle.matmul(x, x, transpose_y=True)


def autocast():
    x = paddle.full([2, 4], 0.5)
    with paddle.amp.auto_cast():
        return paddle.matmul(x, x, transpose_y=True)


paddle.set_device("gpu")
for compute in (product, autocast):
    try:
        result = compute()
    except forcecpu.UnsupportedOnCpuError as error:
        assert paddle.__version__ < "2.4" and "2.4" in str(error)
    else:
        assert result.dtype == paddle.float16 and result.numpy().tolist() == [[1, 1], [1, 1]]
