"""Makes Paddle's GPU build compute right values on the fake GPU, in eager mode.

usage: with-fake-gpu LOG python paddle_kernels.py SCRIPT ARGUMENTS...

Each operator runs on the CPU between two real copies. Results are allocated by Paddle's own allocator, so sizes and
out-of-memory errors are Paddle's. As on a GPU, an operator with one argument there or pinned runs there.
"""

import os
import runpy
import sys
from inspect import unwrap
from types import MethodDescriptorType

import numpy as np
import paddle
from paddle.base import core, framework

Tensor = paddle.Tensor
CPU = core.CPUPlace()
METHODS = ("_getitem_dygraph", "_getitem_index_not_tensor", "clone")
copy_to = unwrap(Tensor._copy_to)


class Move(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, tensor, place):
        context.origin = CPU if tensor.place.is_cpu_place() else GPU
        return copy_to(tensor, place, True)

    @staticmethod
    def backward(context, gradient):
        return copy_to(gradient, context.origin, True)


def moved(tensor, place):
    return copy_to(tensor, place, True) if tensor.stop_gradient else Move.apply(tensor, place)


def each(function, value):
    if type(value) in (list, tuple):
        return type(value)(each(function, item) for item in value)
    return function(value)


def is_gpu(value):
    if isinstance(value, Tensor):
        return value._is_initialized() and not value.place.is_cpu_place()
    return type(value) is core.CUDAPlace or (type(value) is core.Place and value.is_gpu_place())


def kernel_for(name, operator):
    writes = (name.endswith("_") and not name.endswith("__")) or name in ("_setitem_dygraph", "batch_norm")

    def kernel(*args, **kwargs):
        found = []
        each(lambda value: is_gpu(value) and found.append(value), args)
        if not found:
            return operator(*args, **kwargs)
        twins = {}

        def to_host(value):
            if isinstance(value, Tensor) and id(value) not in twins:
                twins[id(value)] = value, (moved(value, CPU) if is_gpu(value) else value)
            return twins[id(value)][1] if isinstance(value, Tensor) else CPU if is_gpu(value) else value

        on_host, tracer = each(to_host, args), framework._dygraph_tracer()
        expected, tracer._expected_place = tracer._expected_place, CPU
        try:
            result = operator(*on_host, **kwargs)
        finally:
            tracer._expected_place = expected
        origins = {id(host): value for value, host in twins.values()}
        written = []
        if writes:
            each(written.append, on_host[1:3] if name == "batch_norm" else (on_host[0], result))
        for host in written:
            if id(host) in origins and host._is_initialized():
                store(origins[id(host)], host, counted=name != "batch_norm")

        def to_gpu(value):
            if not isinstance(value, Tensor) or not value._is_initialized():
                return value
            return origins[id(value)] if id(value) in origins else moved(value, GPU)

        return each(to_gpu, result)

    return kernel


def store(tensor, host, counted):
    uploaded = copy_to(host, GPU, True)
    tensor.get_tensor()._share_data_with(uploaded.get_tensor())
    if counted:
        tensor._bump_inplace_version()


def seeded(backward):
    """Paddle would fill the first gradient with a kernel."""

    def run(tensor, gradient=None, *args, **kwargs):
        if gradient is None and is_gpu(tensor):
            gradient = copy_to(Tensor(np.ones(tensor.shape, tensor.numpy().dtype), CPU), GPU, True)
        return backward(tensor, gradient, *args, **kwargs)

    return run


def install():
    global GPU
    if "libfakegpu" not in os.environ.get("LD_PRELOAD", ""):
        raise RuntimeError("paddle_kernels.py needs the fake GPU")
    GPU = framework._global_expected_place_
    for name, operator in list(vars(paddle._C_ops).items()):
        if callable(operator) and not name.startswith("_") and name != "empty":
            setattr(paddle._C_ops, name, kernel_for(name, operator))
    for name, method in list(vars(Tensor).items()):
        if name in (*METHODS, "_setitem_dygraph") or (name[:2] == "__" and isinstance(method, MethodDescriptorType)):
            setattr(Tensor, name, kernel_for(name, method))
    Tensor.backward = seeded(Tensor.backward)


if __name__ == "__main__":
    install()
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
