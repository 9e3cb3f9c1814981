"""Runs the programs that generated.py has written, and prints one line of JSON with what each of them observed."""

import copy
import io
import json
import os
import pickle
import runpy
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

IS_REFERENCE = "forcecpu" not in sys.modules
if IS_REFERENCE:
    is_on_gpu = torch.Tensor.is_cuda.__get__
else:
    # Read from the mark, so that a wrong place and a wrong answer show at different steps.
    from forcecpu.frameworks.torch.core.placement import is_on_gpu

# Under forcecpu, each group of programs gets a process in which no GPU has been requested yet.
GROUP = 10
FOR_PROGRAMS = {"copy": copy, "pickle": pickle, "functional": functional, "checkpoint": checkpoint}
trace, draws = [], {}


class Tagged(torch.Tensor):
    pass


class Counted(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * (3 if gradient.is_cuda else 5)


def start():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU())
    net[0].weight.data = torch.tensor([[1.0, 0.0], [1.0, -1.0]])
    return *(torch.arange(4.0).view(2, 2) + number for number in range(4)), net


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return io.BytesIO(file.getvalue())


def lives_on_gpu(tensor):
    return tensor.is_cuda


def generator_on(tensor):
    return torch.Generator(tensor.device).manual_seed(1)


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def show(value):
    trace.append(str(value))


def show_draw(tensor):
    """A GPU's numbers are its own, so all that counts is which draws are equal. The host's have to be the same."""
    values = tuple(tensor.flatten().tolist())
    trace.append([draws.setdefault(values, len(draws)), "gpu" if is_on_gpu(tensor) else values[:8]])


def observe(*variables):
    """Each tensor's place, the first tensor that shares its memory, and its values."""
    tensors = [*variables[:-1], variables[-1][0].weight]
    addresses = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    facts = [
        ["gpu" if is_on_gpu(tensor) else "host", addresses.index(address), tensor.flatten().tolist()]
        for tensor, address in zip(tensors, addresses)
    ]
    trace.append(dict(zip(("a", "b", "c", "d", "weight"), facts)))


def run_all(paths):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        names = {**globals(), "pool": pool, **FOR_PROGRAMS}
        for path in paths:
            trace.clear()
            draws.clear()
            try:
                runpy.run_path(path, {name: value for name, value in names.items() if not name.startswith("__")})
                trace.append("end")
            except Exception as error:
                trace.append(f"{type(error).__name__}: {error}")
            print(json.dumps(trace), flush=True)


def main(paths):
    warnings.simplefilter("ignore")
    if IS_REFERENCE:
        return run_all(paths)
    # An optimiser's first step would import this in every child.
    import torch._dynamo  # noqa: F401

    for first in range(0, len(paths), GROUP):
        if not os.fork():
            run_all(paths[first : first + GROUP])
            os._exit(0)
        os.wait()


main(sys.argv[1:])
