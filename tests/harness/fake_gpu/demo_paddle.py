"""with-fake-gpu LOG python demo_paddle.py [never|late|early]: when to hide the GPU.

never, late: the model lands on the GPU and runs out of memory. early: it stays on the CPU.
"""

import os
import sys

hide = sys.argv[1] if len(sys.argv) > 1 else "never"
if hide == "early":
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

import paddle  # noqa: E402

if hide == "late":
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

# 2.25 GiB of weights, on Paddle's default device.
zeros = paddle.nn.initializer.Constant(0)
model = paddle.nn.Sequential(*[paddle.nn.Linear(8192, 8192, weight_attr=zeros) for _ in range(9)])
print("ran on", model(paddle.ones([1, 8192])).place)
