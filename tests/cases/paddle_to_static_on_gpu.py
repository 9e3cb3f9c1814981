"""jit.to_static converts a function that uploads its input."""

import paddle

paddle.set_device("gpu")


@paddle.jit.to_static(full_graph=True)
def shift(x):
    return x.cuda() + paddle.ones([2])


assert shift(paddle.to_tensor([1.0, 2.0])).tolist() == [2.0, 3.0]
