"""Plays the sequences on stdin with Paddle and with NumPy arrays that know their placement, and compares the values."""

import json
import sys

import numpy as np
import paddle


class Machine:
    def __init__(self, default):
        self.values = []  # (tensor, array, whether it is on the GPU)
        self.default_to(default)
        self.new(None)

    def default_to(self, device):
        paddle.set_device(device)
        self.default = device

    def new(self, place):
        array = np.arange(4.0).reshape(2, 2) + len(self.values)
        self.values.append((paddle.to_tensor(array, place=place), array, (place or self.default) == "gpu"))

    def play(self, step, first, second):
        tensor, array, gpu = self.values[-1 - first % len(self.values)]
        other, other_array, other_gpu = self.values[-1 - second % len(self.values)]
        derived = {
            "cuda": lambda: (tensor.cuda(), array if gpu else array.copy(), True),
            "cpu": lambda: (tensor.cpu(), array.copy() if gpu else array, False),
            "pin": lambda: (tensor.pin_memory().cuda(), array.copy(), True),
            "view": lambda: (tensor.reshape(tensor.shape), array, gpu),
            "row": lambda: (tensor[:1], array[:1], gpu),
            "detach": lambda: (tensor.detach(), array, gpu),
            "double": lambda: (tensor * 2, array * 2, gpu),
            "sum": lambda: (tensor + other, array + other_array, gpu or other_gpu),
        }
        if step in derived:
            self.values.append(derived[step]())
        elif step.startswith("new"):
            self.new({"new on host": "cpu", "new on gpu": "gpu"}.get(step))
        elif step.startswith("default"):
            self.default_to("gpu" if step.endswith("gpu") else "cpu")
        elif step == "scale_":
            tensor.scale_(3.0)
            array *= 3
        elif step == "set":
            tensor[0, 1] = array[0, 1] = float(second)
        elif gpu == other_gpu and array.shape == other_array.shape:
            tensor.add_(other)
            array += other_array


# Where the first tensor lands decides how forcecpu keeps its books.
Machine(sys.argv[1])
programs = json.load(sys.stdin)
for default, steps in programs:
    machine = Machine(default)
    for count, step in enumerate(steps, 1):
        machine.play(*step)
        for tensor, array, _ in machine.values:
            assert tensor.tolist() == array.tolist(), (default, steps[:count])
print(len(programs), "sequences agree")
