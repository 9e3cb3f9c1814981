"""Plays the sequences on stdin with Paddle and with NumPy arrays that know their placement, and compares the values."""

import copy
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle

DEVICES = ("cpu", "gpu:0", "gpu:1")
SEED, MOST_DRAWS = 11, 24


def view_of(x):
    return x.reshape([-1]).reshape(x.shape)


def noise(x):
    return paddle.bernoulli(x * 0 + 0.5)


def by_branch(x):
    factor = 2
    if x.place.is_gpu_place():
        factor = 3 + x.place.gpu_device_id()
    return x * factor


def by_name(x):
    return x * (3 if "gpu" in str(x.place) else 2)


class Machine:
    def __init__(self, default):
        self.values = []  # (tensor, array, device)
        self.default_to(default)
        self.new(None)
        self.layer, self.layer_device = paddle.nn.Linear(2, 2, bias_attr=False), self.default
        self.layer.to(dtype="float64")
        self.layer.weight.set_value(self.values[0][1].T.copy())
        self.layer.weight.stop_gradient = True
        self.weight, self.draws = self.layer.weight.numpy(), Counter()
        paddle.seed(SEED)

    def default_to(self, device):
        paddle.set_device(device)
        self.default = device

    def new(self, place):
        array = np.arange(4.0).reshape(2, 2) + len(self.values)
        self.values.append((paddle.to_tensor(array, place=place), array, place or self.default))

    def draw(self, device, shape):
        """The next numbers of the device's stream, whatever the others have drawn."""
        start = self.draws[device]
        self.draws[device] += int(np.prod(shape))
        return STREAMS[device][start : self.draws[device]].reshape(shape).copy()

    def play(self, step, first, second):
        tensor, array, device = self.values[-1 - first % len(self.values)]
        other, other_array, other_device = self.values[-1 - second % len(self.values)]
        chosen, current = DEVICES[second % 3], max(self.default, "gpu:0")

        def moved(target):
            return array if target == device else array.copy(), target

        derived = {
            "cuda": lambda: (tensor.cuda(), *moved(current)),
            "cuda(1)": lambda: (tensor.cuda(1), *moved("gpu:1")),
            "cpu": lambda: (tensor.cpu(), *moved("cpu")),
            "to": lambda: (view_of(tensor).to(other), *moved(other_device)),
            "pin": lambda: (tensor.pin_memory().cuda(), array.copy(), current),
            "beside": lambda: (paddle.to_tensor(other_array, place=tensor.place), other_array.copy(), device),
            "like": lambda: (paddle.ones_like(tensor), np.ones_like(array), device),
            "deepcopy": lambda: (copy.deepcopy(tensor), array.copy(), device),
            "view": lambda: (view_of(tensor), array, device),
            "row": lambda: (tensor[:1], array[:1], device),
            "detach": lambda: (tensor.detach(), array, device),
            "double": lambda: (tensor * 2, array * 2, device),
            "sum": lambda: (tensor + other, array + other_array, max(device, other_device)),
            "layer": lambda: (self.layer(tensor), array @ self.weight, max(device, self.layer_device)),
            "weight": lambda: (view_of(self.layer.weight), self.weight, self.layer_device),
            "draw": lambda: (noise(tensor), self.draw(device, array.shape), device),
            "branch": lambda: (by_branch(tensor), array * (2 + DEVICES.index(device)), device),
            "name": lambda: (by_name(tensor), array * (2 if device == "cpu" else 3), device),
        }
        if step in derived:
            self.values.append(derived[step]())
        elif step.startswith("new"):
            self.new(chosen if step == "new on" else None)
        elif step == "default":
            self.default_to(chosen)
        elif step == "move layer":
            self.layer.to(chosen)
            self.weight, self.layer_device = self.weight if chosen == self.layer_device else self.weight.copy(), chosen
        elif step == "scale_":
            tensor.scale_(3.0)
            array *= 3
        elif step == "set":
            tensor[0, 1] = array[0, 1] = float(second)
        elif (
            device == other_device
            and array.shape == other_array.shape
            and (tensor is other or not np.shares_memory(array, other_array))
        ):
            tensor.add_(other)
            array += other_array


def stream_of(device):
    paddle.set_device(device)
    paddle.seed(SEED)
    return noise(paddle.zeros([4 * MOST_DRAWS], "float64")).numpy()


# Where the first tensor lands decides how forcecpu keeps its books.
paddle.set_device(sys.argv[1])
anchor = paddle.ones([1])
STREAMS = {device: stream_of(device) for device in DEVICES}
programs, thread = json.load(sys.stdin), ThreadPoolExecutor(1)
for default, steps in programs:
    machine = Machine(default)
    for count, (*step, in_thread) in enumerate(steps, 1):
        thread.submit(machine.play, *step).result() if in_thread else machine.play(*step)
        for tensor, array, _ in machine.values:
            assert tensor.tolist() == array.tolist(), (default, steps[:count])
    for tensor, _, device in machine.values:
        there = tensor.cpu() if device == "cpu" else tensor.cuda(int(device[-1]))
        assert there is tensor, (default, steps)
print(len(programs), "sequences agree")
