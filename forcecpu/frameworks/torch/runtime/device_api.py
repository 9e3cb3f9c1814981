"""Choosing a GPU, waiting for it and asking what it is."""

from __future__ import annotations

import dataclasses
import os
import types
import uuid
from typing import Any

import torch

from ....accounting import errors, policy
from ....introspection import frames
from ....patching.patches import Patches
from ...common import host
from ..core import devices, first_request, stubs
from ..core.devices import selected
from ..core.stubs import constant, nothing


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    """The host, with the fields of a GPU's properties."""

    total_memory: int
    multi_processor_count: int
    name: str = host.NAME
    major: int = host.CAPABILITY[0]
    minor: int = host.CAPABILITY[1]
    is_integrated: int = 1
    is_multi_gpu_board: int = 0
    warp_size: int = 32
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 48 << 10
    shared_memory_per_block_optin: int = 48 << 10
    shared_memory_per_multiprocessor: int = 48 << 10
    L2_cache_size: int = 1 << 20
    gcnArchName: str = "cpu"
    pci_bus_id: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0
    uuid: object = uuid.UUID(int=0)


def install(patches: Patches) -> None:
    for module in stubs.device_modules():
        for name in ("set_device", "set_device_index", "set_device_idx"):
            patches.wrap(module, name, _setter(module, name), optional=True)
        for name in ("device", "device_index"):
            if isinstance(getattr(module, name, None), type):
                _patch_selector(patches, module, getattr(module, name))
        stubs.requests(patches, module, init=nothing, synchronize=nothing, ipc_collect=nothing)
        stubs.chores(patches, module, set_sync_debug_mode=nothing, get_sync_debug_mode=constant(0))
        stubs.questions(
            patches,
            module,
            **dict.fromkeys(("current_device", "current_device_index", "current_device_idx"), _current_device),
            get_device_name=constant(DeviceProperties.name),
            get_device_properties=_properties,
            get_device_capability=constant(host.CAPABILITY) if module is torch.cuda else _supported_dtypes,
            can_device_access_peer=constant(True),
            utilization=_utilization,
            memory_usage=lambda device=None: round(100 * (1 - host.free_memory() / host.total_memory())),
        )
        stubs.refusals(patches, module, "There is no GPU to measure.", "temperature", "power_draw", "clock_rate")
        stubs.refusals(
            patches,
            module,
            "It is meant for CUDA code; use torch's operators instead.",
            *("current_blas_handle", "current_solver_handle", "compile_shader", "load_metallib", "_compile_kernel"),
        )
    stubs.requests(patches, torch.cuda, cudart=_Runtime)
    stubs.chores(
        patches, torch.cuda, check_error=_check_error, _exchange_device=_exchange, _maybe_exchange_device=_exchange
    )
    patches.on_import(
        "torch.cuda.nccl",
        lambda module: stubs.refusals(
            patches,
            module,
            "It calls NCCL directly; use torch.distributed or torch.cuda.comm instead.",
            *("all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "init_rank", "unique_id"),
        ),
    )
    first_request.on_first_use(lambda: _serve_plan_cache(patches))
    first_request.on_first_use(lambda: _serve_module_of_device(patches))
    hint = "It compiles CUDA source; write the function with torch's operators instead."
    patches.on_import(
        "torch.cuda.jiterator",
        lambda module: stubs.refusals(patches, module, hint, "_create_jit_fn", "_create_multi_output_jit_fn"),
    )


def _serve_plan_cache(patches: Patches) -> None:
    plans = getattr(torch.backends.cuda, "cuFFTPlanCacheManager", None)
    if plans is not None:
        empty = types.SimpleNamespace(size=0, max_size=0, clear=nothing)
        patches.wrap(plans, "__getitem__", lambda *_: empty)


def _serve_module_of_device(patches: Patches) -> None:
    """`get_device_module(x.device)` and `getattr(torch, x.device.type)` are `torch.cuda` on a GPU."""

    def device_module(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        stands_for_gpu = devices.placement_of(args[0] if args else kwargs.get("device")) is not False
        return torch.cuda if stands_for_gpu and not frames.called_by_framework() else wrapped(*args, **kwargs)

    def borrowed(name: str) -> Any:
        # A library asks with `hasattr`, and has a path for the CPU.
        if name not in torch.cuda.__all__ or frames.owner(frames.caller()) != frames.USER:
            raise AttributeError(f"module 'torch.cpu' has no attribute {name!r}")
        return getattr(torch.cuda, name)

    patches.wrap(torch, "get_device_module", device_module, optional=True)
    patches.set(torch.cpu, "__getattr__", borrowed)


class _Runtime(types.SimpleNamespace):
    """What `torch.cuda.cudart()` returns."""

    def __init__(self) -> None:
        succeeding = ("cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister")
        super().__init__(**dict.fromkeys(succeeding, constant(0)), cudaError=types.SimpleNamespace(success=0))

    def cudaMemGetInfo(self, device: int = 0) -> tuple[int, int]:
        return host.free_memory(), host.total_memory()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("cuda"):
            raise AttributeError(name)
        raise errors.unsupported(f"torch.cuda.cudart().{name}", "Use the matching function of torch.cuda instead.")


def _check_error(res: int) -> None:
    if res != 0:
        raise RuntimeError(f"CUDA error {res}")


def _exchange(index: int) -> int:
    """Selects a GPU and returns the one before it. A negative index selects none."""
    if index < 0:
        return -1
    previous, selected.index = selected.index, index
    return previous


def _current_device() -> int:
    # The answer is about to be used as a device.
    if not frames.called_by_framework():
        first_request.begin()
    return selected.index


def _properties(device: Any = None) -> DeviceProperties:
    return DeviceProperties(host.total_memory(), torch.get_num_threads())


def _supported_dtypes(device: Any = None) -> dict[str, Any]:
    return {"supported_dtypes": {value for value in vars(torch).values() if isinstance(value, torch.dtype)}}


def _utilization(device: Any = None) -> int:
    """The host's load, in per cent."""
    if not hasattr(os, "getloadavg"):
        raise errors.unsupported("torch.cuda.utilization", "There is no GPU to measure.")
    return min(100, round(100 * os.getloadavg()[0] / (os.cpu_count() or 1)))


def _selects(api: str, module: Any, index: int) -> bool:
    """Reports the choice of a GPU. A negative index chooses none, and works without one."""
    if index < 0 or frames.called_by_framework():
        return policy.redirecting
    return first_request.request("device", api, f"{stubs.device_type(module)}:{index}")


def _setter(module: Any, name: str) -> Any:
    def set_device(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
        index = devices.index_of(args[0] if args else kwargs.get("device"))
        if _selects(f"{module.__name__}.{name}", module, index):
            _exchange(index)
        else:
            wrapped(*args, **kwargs)

    return set_device


def _patch_selector(patches: Patches, module: Any, selector: Any) -> None:
    def init(wrapped: Any, self: Any, args: Any, kwargs: Any) -> None:
        device = args[0] if args else kwargs.get("device")
        index = -1 if device is None else devices.index_of(device)
        if _selects(f"{module.__name__}.{selector.__name__}", module, index):
            self.idx = self.prev_idx = index
        else:
            wrapped(*args, **kwargs)

    def enter(wrapped: Any, self: Any, args: Any, kwargs: Any) -> Any:
        if not policy.redirecting:
            return wrapped(*args, **kwargs)
        self.prev_idx = _exchange(self.idx)
        return None

    def leave(wrapped: Any, self: Any, args: Any, kwargs: Any) -> Any:
        if not policy.redirecting:
            return wrapped(*args, **kwargs)
        _exchange(self.prev_idx)
        return False

    for name, wrapper in (("__init__", init), ("__enter__", enter), ("__exit__", leave)):
        patches.wrap(selector, name, wrapper)
