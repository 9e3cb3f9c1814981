"""CUDAPlace and place strings given to to_tensor and disable_static."""

import numpy as np
import paddle

place = paddle.CUDAPlace(0)
paddle.disable_static(place)
a = paddle.to_tensor(np.array([1.0, 2.0], "float32"), place=place)
b = paddle.to_tensor([10.0, 20.0], place="gpu:0")
c = paddle.to_tensor([100.0, 200.0], "float32", a.place)
assert (a + b + c).tolist() == [111.0, 222.0]
