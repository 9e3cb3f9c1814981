"""float16 gives the GPU's dtype and value, or an error that names the release that it needs."""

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


def gradient():
    x = paddle.to_tensor(np.full([2, 2], 0.5, "float16"), stop_gradient=False)
    (x.transpose([1, 0])[:, :] ** 2).sum().backward()
    return x.grad


def gradient_in_place():
    x = paddle.to_tensor(np.full([2, 2], 0.5, "float16"), stop_gradient=False)
    (x * 3).add_(x).scale_(0.25).sum().backward()
    return x.grad


paddle.set_device("gpu")
for compute in (product, autocast, gradient, gradient_in_place):
    try:
        result = compute()
    except forcecpu.UnsupportedOnCpuError as error:
        assert "or later" in str(error) and (paddle.__version__ < "2.4" or compute is gradient_in_place)
    else:
        assert result.dtype == paddle.float16 and result.numpy().tolist() == [[1, 1], [1, 1]]
