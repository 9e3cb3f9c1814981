"""use_gpu is False, but a second-stage helper picks the GPU anyway."""

import paddle


def detect(values):
    paddle.set_device("gpu")
    return paddle.to_tensor(values).topk(2)[1]


use_gpu = False
paddle.set_device("gpu" if use_gpu else "cpu")
assert detect([0.2, 0.9, 0.5]).tolist() == [1, 2]
