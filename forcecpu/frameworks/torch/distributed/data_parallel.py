"""`DataParallel`, which runs as it would on one GPU, and the primitives that its subclasses call."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import torch
from torch.nn import parallel
from torch.nn.parallel import _functions, comm

from ....accounting import policy
from ....patching.patches import Patches
from ...common.stubs import Function, instead
from ..core import devices
from ..core.state import state
from ..core.stubs import Stubs
from ..core.triggers import first_request, request
from ..tensors import transfers

DataParallel = torch.nn.DataParallel
_API = "torch.nn.DataParallel"


def install(patches: Patches) -> None:
    patches.wrap(DataParallel, "__init__", _init)
    first_request.add(patches, _install_engine)
    Stubs(patches, parallel).requests(data_parallel=_data_parallel, parallel_apply=_parallel_apply)
    Stubs(patches, comm).requests(
        broadcast=lambda tensor, devices=None, *, out=None: _deliver([tensor] * len(out or devices), out),
        broadcast_coalesced=_broadcast_coalesced,
        reduce_add=_reduce_add,
        reduce_add_coalesced=lambda inputs, *_, **__: tuple(map(_reduce_add, zip(*inputs))),
        scatter=_scatter,
        gather=_gather,
    )


def install_hidden(patches: Patches) -> None:
    primitives: dict[str, Function] = {
        "Scatter": lambda targets, sizes, dim, tensor: _scatter(tensor, targets, sizes, dim),
        "Gather": lambda target, dim, *tensors: _gather([torch.atleast_1d(each) for each in tensors], dim, target),
        "Broadcast": lambda targets, *tensors: tuple(chain.from_iterable(_broadcast_coalesced(tensors, targets))),
        "ReduceAddCoalesced": lambda _, count, *tensors: tuple(_reduce_add(tensors[n::count]) for n in range(count)),
    }
    # Written with ordinary operators, these need no backward of their own.
    for name, primitive in primitives.items():
        patches.wrap(getattr(_functions, name), "apply", instead(primitive))


def _install_engine(patches: Patches) -> None:
    patches.redirect(DataParallel, "forward", _forward)
    for wrapper in list(state.waiting_wrappers):
        _assign_gpus(wrapper, [state.thread.gpu_index], None)
    state.waiting_wrappers.clear()


def _init(wrapped: Any, self: Any, args: Any, kwargs: Any) -> None:
    given = {**dict(zip(("module", "device_ids", "output_device", "dim"), args)), **kwargs}
    gpus = given.get("device_ids")
    if gpus:
        on_cpu = request("device", _API, ",".join(f"cuda:{devices.index_of(gpu)}" for gpu in gpus))
    else:
        on_cpu = policy.request("default", "torch", _API, "cuda")
    wrapped(*args, **kwargs)
    if not on_cpu:
        return
    self.dim = given.get("dim", 0)
    if first_request.fired:
        _assign_gpus(self, gpus or [state.thread.gpu_index], given.get("output_device"))
    else:
        state.waiting_wrappers.add(self)


def _assign_gpus(wrapper: Any, gpus: Any, output: Any) -> None:
    wrapper.device_ids = [devices.index_of(gpu) for gpu in gpus]
    wrapper.output_device = wrapper.device_ids[0] if output is None else devices.index_of(output)
    wrapper.src_device_obj = devices.device_for[devices.gpus[wrapper.device_ids[0]]]


def _forward(wrapped: Any, self: Any, args: Any, kwargs: Any) -> Any:
    # A subclass that scatters in its own way, such as one sample list per GPU, gets the real procedure.
    if type(self).scatter != DataParallel.scatter:
        return wrapped(*args, **kwargs)
    return _data_parallel(self.module, args, module_kwargs=kwargs)


def _data_parallel(
    module: Any, inputs: Any, device_ids: Any = None, output_device: Any = None, dim: int = 0, module_kwargs: Any = None
) -> Any:
    args = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return module(*transfers.upload_host_tensors(args), **transfers.upload_host_tensors(module_kwargs or {}))


def _parallel_apply(modules: Any, inputs: Any, kwargs_tup: Any = None, devices: Any = None) -> list[Any]:
    calls = list(zip(modules, inputs, kwargs_tup or [{}] * len(modules)))

    def call(module: Any, args: Any, kwargs: Any) -> Any:
        return module(*(args if isinstance(args, (list, tuple)) else (args,)), **kwargs)

    if len(calls) == 1:
        return [call(*calls[0])]
    # Replicas may wait for each other, as synchronised batch norm layers do.
    grad_mode = torch.is_grad_enabled()
    autocasting = torch.is_autocast_enabled()

    def call_in_thread(arguments: Any) -> Any:
        with torch.set_grad_enabled(grad_mode), torch.autocast("cuda", enabled=autocasting):
            return call(*arguments)

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(call_in_thread, calls))


def _deliver(parts: Any, out: Any) -> tuple[Any, ...]:
    if out is None:
        return tuple(transfers.copy_to(part, devices.gpu_named("cuda")) for part in parts)
    return tuple(target.copy_(part) for target, part in zip(out, parts))


def _broadcast_coalesced(tensors: Any, devices: Any, buffer_size: int = 0) -> list[list[Any]]:
    # The first GPU holds the originals, which is how the first replica's running statistics survive.
    return [list(tensors), *(list(_deliver(tensors, None)) for _ in devices[1:])]


def _reduce_add(inputs: Any, destination: Any = None) -> Any:
    return sum(inputs[1:], transfers.copy_to(inputs[0], devices.gpu_named("cuda")))


def _scatter(
    tensor: Any, devices: Any = None, chunk_sizes: Any = None, dim: int = 0, streams: Any = None, *, out: Any = None
) -> tuple[Any, ...]:
    sizes = chunk_sizes if out is None else [target.shape[dim] for target in out]
    return _deliver(tensor.chunk(len(devices), dim) if sizes is None else tensor.split(list(sizes), dim), out)


def _gather(tensors: Any, dim: int = 0, destination: Any = None, *, out: Any = None) -> Any:
    return torch.cat(list(tensors), dim, out=out)
