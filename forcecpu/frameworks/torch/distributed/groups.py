"""Process groups and `DistributedDataParallel`: nccl becomes gloo, and everything else is torch's own."""

from __future__ import annotations

import inspect
import re
import time
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel.scatter_gather import scatter_kwargs

from ....accounting import errors, policy
from ....patching.patches import Patches
from ...common.stubs import nothing
from ..core import devices
from ..core.triggers import first_request, request

_GPU_BACKEND = re.compile(r"nccl|xccl|hccl|cncl|rccl|cuda:|xpu:", re.IGNORECASE)


def install(patches: Patches) -> None:
    if not dist.is_available():
        return
    for name in ("init_process_group", "new_group"):
        patches.wrap(dist, name, partial(_create_on_gloo, f"torch.distributed.{name}"))
    patches.redirect(dist, "barrier", _barrier)
    patches.wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _ddp_init)
    patches.on_import("torch.distributed.device_mesh", lambda module: _patch_mesh(patches, module))
    patches.on_import(
        "torch.distributed.run", lambda module: patches.wrap(module, "determine_local_world_size", _local_world_size)
    )
    patches.on_import(
        "torch.distributed.fsdp", lambda module: patches.wrap(module.FullyShardedDataParallel, "__init__", _fsdp_init)
    )
    first_request.add(patches, _install_for_gpu_tensors)


def _install_for_gpu_tensors(patches: Patches) -> None:
    ddp = torch.nn.parallel.DistributedDataParallel
    # This only checks that the layers are on a GPU, and counts them for torch's own telemetry.
    patches.redirect(ddp, "_passing_sync_batchnorm_handle", nothing, optional=True)
    patches.redirect(torch.nn.parallel.distributed, "_to_kwargs", _ddp_inputs, optional=True, rebind=False)
    patches.redirect(ddp, "to_kwargs", _ddp_inputs, optional=True)
    patches.wrap(dist, "destroy_process_group", _destroy)


def _bind(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(inspect.signature(function).bind(*args, **kwargs).arguments)


def _create_on_gloo(api: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    given = _bind(wrapped, args, kwargs)
    backend, gpu = given.get("backend"), devices.gpu_name(given.get("device_id"))
    if gpu or _GPU_BACKEND.search(str(backend)):
        redirected = request("device", api, gpu or str(backend))
    else:
        # Left to itself a GPU build chooses nccl, and then has no back end for CPU tensors.
        redirected = backend is None and api.endswith("init_process_group") and policy.on_cpu()
    if redirected:
        given = {key: value for key, value in given.items() if key not in ("device_id", "pg_options")}
        return wrapped(**{**given, "backend": "gloo"})
    return wrapped(*args, **kwargs)


def _barrier(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return wrapped(*args[:2], **{key: value for key, value in kwargs.items() if key != "device_ids"})


def _destroy(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """gloo's threads need the GIL to free their last tensors, and torch 2.4 holds it while it joins them."""
    # Nothing tells when they are done, so they get far more time than they need.
    time.sleep(0.05)
    return wrapped(*args, **kwargs)


def _ddp_init(wrapped: Any, self: Any, args: Any, kwargs: Any) -> None:
    given = _bind(wrapped, args, kwargs)
    gpus, output = given.get("device_ids"), given.get("output_device")
    named = [devices.index_of(gpu) for gpu in (gpus or [output]) if gpu is not None]
    api = "torch.nn.parallel.DistributedDataParallel"
    if len(named) != 1 or not request("device", api, f"cuda:{named[0]}"):
        wrapped(*args, **kwargs)
        return
    wrapped(**{**given, "device_ids": None, "output_device": None})
    if gpus:
        self.device_ids = named
        self.output_device = named[0] if output is None else devices.index_of(output)


def _ddp_inputs(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """torch builds the target from its parameters' type of device, which is really "cpu"."""
    inputs, options, target = args[:3]
    index = target if isinstance(target, int) else target.index
    return scatter_kwargs(inputs, options, [devices.index_of(target if index is None else index)])


def _fsdp_init(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    api, device = "torch.distributed.fsdp.FullyShardedDataParallel", kwargs.get("device_id")
    if not devices.is_host(device) and request("device", api, devices.gpu_name(device) or "cuda"):
        raise errors.unsupported(api, "Use fully_shard or DistributedDataParallel, which run on gloo.")
    wrapped(*args, **kwargs)


def _patch_mesh(patches: Patches, module: Any) -> None:
    def on_cpu(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        name = devices.gpu_name(args[0] if args else kwargs.get("device_type"))
        if name is not None and request("device", "torch.distributed.DeviceMesh", name):
            args, kwargs = (("cpu", *args[1:]), kwargs) if args else (args, {**kwargs, "device_type": "cpu"})
        return wrapped(*args, **kwargs)

    patches.wrap(module.DeviceMesh, "__init__", on_cpu)


def _local_world_size(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """`torchrun --nproc-per-node gpu` starts a process for each GPU, and there is one."""
    if args and args[0] in ("gpu", "xpu") and policy.request("default", "torch", "torchrun", args[0]):
        return 1
    return wrapped(*args, **kwargs)
