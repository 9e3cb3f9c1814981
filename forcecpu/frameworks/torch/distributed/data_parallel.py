"""`DataParallel` and `data_parallel`: a replica for each GPU named, which runs in a thread of its own."""

from __future__ import annotations

import contextlib
import contextvars
import numbers
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.nn import parallel
from torch.nn.parallel.scatter_gather import scatter_kwargs

from ....accounting import policy
from ....patching.patches import Patches
from ....queries import answers
from .. import compat
from ..core import placement
from ..core.devices import device_for, gpus, index_of, is_host
from ..core.state import state
from ..core.stubs import Stubs
from ..core.triggers import first_request, request

DataParallel = torch.nn.DataParallel
_API = "torch.nn.DataParallel"


def install(patches: Patches) -> None:
    patches.wrap(DataParallel, "__init__", _init)
    first_request.add(patches, _install_engine)
    Stubs(patches, parallel).requests(data_parallel=_data_parallel, parallel_apply=_parallel_apply)
    patches.redirect(parallel, "replicate", _replicate)


def _install_engine(patches: Patches) -> None:
    patches.redirect(DataParallel, "forward", _forward)
    patches.redirect(parallel, "gather", _gather)
    for wrapper in list(state.waiting_wrappers):
        _assign_gpus(wrapper, None, None)


def _init(wrapped: Any, self: Any, args: Any, kwargs: Any) -> None:
    given = {**dict(zip(("module", "device_ids", "output_device", "dim"), args)), **kwargs}
    ids = given.get("device_ids")
    if ids:
        on_cpu = request("device", _API, ",".join(f"cuda:{index_of(gpu)}" for gpu in ids))
    else:
        on_cpu = policy.request("default", "torch", _API, "cuda")
    wrapped(*args, **kwargs)
    if not on_cpu:
        return
    self.dim = given.get("dim", 0)
    if not first_request.fired:
        state.waiting_wrappers.add(self)
        return
    _assign_gpus(self, ids, given.get("output_device"))
    if len(self.device_ids) == 1:
        _upload_module(self)


def _assign_gpus(wrapper: Any, ids: Any, output: Any) -> None:
    wrapper.device_ids = _indices(ids)
    wrapper.output_device = wrapper.device_ids[0] if output is None else _output_index(output)
    wrapper.src_device_obj = device_for[gpus[wrapper.device_ids[0]]]


def _indices(ids: Any) -> list[int]:
    """The default is every GPU, which is one unless a GPU check has insisted on more."""
    count = answers.told_count("torch", "cuda")
    return [index_of(gpu) for gpu in ids or (range(count) if count > 1 else [None])]


def _output_index(device: Any) -> int:
    return -1 if is_host(device) else index_of(device)


def _upload_module(wrapper: Any) -> None:
    if isinstance(wrapper.module, torch.nn.Module):
        wrapper.module.to(f"cuda:{wrapper.device_ids[0]}")


def _forward(wrapped: Any, self: Any, args: Any, kwargs: Any) -> Any:
    # A wrapper from before the first request, or its copy. That request may have been this module's own upload.
    if self in state.waiting_wrappers or not (self.device_ids or hasattr(self, "src_device_obj")):
        state.waiting_wrappers.discard(self)
        _assign_gpus(self, self.device_ids, getattr(self, "output_device", None))
        if not all(map(placement.is_on_gpu, self.parameters())):
            _upload_module(self)
    if not self.device_ids:
        return self.module(*args, **kwargs)
    inputs, options = self.scatter(args, kwargs, self.device_ids)
    if not inputs and not options:
        inputs, options = ((),), ({},)
    if len(self.device_ids) == 1:
        return self.module(*inputs[0], **options[0])
    replicas = self.replicate(self.module, self.device_ids[: len(inputs)])
    return self.gather(self.parallel_apply(replicas, inputs, options), self.output_device)


def _data_parallel(
    module: Any, inputs: Any, device_ids: Any = None, output_device: Any = None, dim: int = 0, module_kwargs: Any = None
) -> Any:
    ids = _indices(device_ids)
    args = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    parts, options = scatter_kwargs(args, module_kwargs, ids, dim) if args or module_kwargs else (((),), ({},))
    if len(ids) == 1:
        return module(*parts[0], **options[0])
    used = ids[: len(parts)]
    outputs = _parallel_apply(parallel.replicate(module, used), parts, options, used)
    return parallel.gather(outputs, ids[0] if output_device is None else output_device, dim)


def _replicate(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    given = {**dict(zip(("network", "devices", "detach"), args)), **kwargs}
    # torch would refuse a tensor's device, which is really the CPU.
    return wrapped(**{**given, "devices": [index_of(gpu) for gpu in given["devices"]]})


def _parallel_apply(modules: Any, inputs: Any, kwargs_tup: Any = None, devices: Any = None) -> list[Any]:
    columns = modules, inputs, kwargs_tup or [{}] * len(modules), devices or [None] * len(modules)
    if any(len(column) != len(modules) for column in columns):
        raise AssertionError(f"parallel_apply needs inputs, keywords and a device for each of {len(modules)} modules")
    # Like torch, this passes on that autocast is enabled, and not its dtype.
    modes = compat.is_inferring(), torch.is_grad_enabled(), torch.is_autocast_enabled()
    calls = [(module, args, kwargs, index_of(device), *modes) for module, args, kwargs, device in zip(*columns)]
    # A dispatch mode, such as that of fake tensors, belongs to this thread.
    if len(calls) <= 1 or compat.dispatch_mode_count():
        return [_run_replica(*call) for call in calls]
    # Replicas may wait for each other, as synchronised batch norm layers do, so each needs a thread.
    pools = [ThreadPoolExecutor(1) for _ in calls]
    futures = [pool.submit(contextvars.copy_context().run, _run_replica, *call) for pool, call in zip(pools, calls)]
    for pool in pools:
        pool.shutdown()
    return [future.result() for future in futures]


def _run_replica(module: Any, args: Any, kwargs: Any, gpu: int, infers: bool, needs_grad: bool, autocasts: bool) -> Any:
    args = args if isinstance(args, (list, tuple)) else (args,)
    previous, state.thread.gpu_index = state.thread.gpu_index, gpu
    try:
        autocast = compat.gpu_autocast() if autocasts else contextlib.nullcontext()
        with compat.inference_mode(infers), torch.set_grad_enabled(needs_grad), autocast:
            return module(*args, **kwargs)
    finally:
        state.thread.gpu_index = previous


def _gather(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    """torch's own fails at numbers and strings, which a model that has only met one GPU may well return."""
    given = {**dict(zip(("outputs", "target_device", "dim"), args)), **kwargs}

    def gather(outputs: Sequence[Any]) -> Any:
        first = outputs[0]
        if isinstance(first, (numbers.Number, str, bytes)):
            if any(other != first for other in outputs[1:]):
                message = f"The replicas returned different values of type {type(first).__name__}; the first is kept."
                warnings.warn(message, stacklevel=2)
            return first
        if isinstance(first, dict) and all(len(output) == len(first) for output in outputs):
            return type(first)((key, gather([output[key] for output in outputs])) for key in first)
        if isinstance(first, (list, tuple)) and all(len(output) == len(first) for output in outputs):
            return getattr(first, "_make", type(first))(map(gather, zip(*outputs)))
        return wrapped(**{**given, "outputs": outputs})

    return gather(given["outputs"])
