"""Checkpoints whose keys contain 'gpu', deepcopy, pickle and signatures are left alone."""

import copy
import inspect
import pickle
import tempfile

import paddle

net = copy.deepcopy(paddle.nn.Linear(1, 1, weight_attr=paddle.nn.initializer.Constant(2.0)))
net.to("cpu", "float64")
with tempfile.TemporaryDirectory() as folder:
    paddle.save({"gpu": "gpu:0", "cuda.weight": net.weight}, f"{folder}/gpu")
    back = paddle.load(f"{folder}/gpu")
assert (back["gpu"], back["cuda.weight"].item()) == ("gpu:0", 2.0)
assert list(inspect.signature(paddle.set_device).parameters) == ["device"]
assert pickle.loads(pickle.dumps(paddle.zeros))([2]).tolist() == [0.0, 0.0]
