"""Choosing a GPU, waiting for it and asking what it is."""

from __future__ import annotations

import os
import types
import uuid
from functools import partial
from typing import Any

import torch

from ....accounting import errors, policy
from ....introspection import frames
from ....patching.patches import Patches
from ...common import host
from ...common.stubs import check_error, constant, nothing, refusing
from .. import compat
from ..core import devices
from ..core.state import state
from ..core.stubs import Stubs, device_stubs
from ..core.triggers import first_request, request

_PROPERTIES = {
    "is_integrated": 1,
    "warp_size": 32,
    "max_threads_per_block": 1024,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65536,
    **{f"shared_memory_per_{unit}": 48 << 10 for unit in ("block", "block_optin", "multiprocessor")},
    "L2_cache_size": 1 << 20,
    "gcnArchName": "cpu",
    **dict.fromkeys(("pci_bus_id", "pci_device_id", "pci_domain_id"), 0),
    "uuid": uuid.UUID(int=0),
}
_NCCL_CALLS = ("all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "init_rank", "unique_id")
_NO_NCCL = "It calls NCCL directly; use torch.distributed or torch.cuda.comm instead."
_NO_PLANS = types.SimpleNamespace(size=0, max_size=0, clear=nothing)
_NO_SOURCE = "It compiles CUDA source; write the function with torch's operators instead."


def install(patches: Patches) -> None:
    for stubs in device_stubs(patches):
        module = stubs.module
        for name in ("set_device", "set_device_index", "set_device_idx"):
            patches.wrap(module, name, partial(_set_device, stubs, name), optional=True)
        for name in ("device", "device_index"):
            if isinstance(getattr(module, name, None), type):
                _patch_selector(stubs, getattr(module, name))
        stubs.requests(init=nothing, synchronize=nothing, ipc_collect=nothing, cudart=_Runtime)
        stubs.silently(set_sync_debug_mode=nothing, get_sync_debug_mode=constant(0))
        stubs.queries(
            **dict.fromkeys(("current_device", "current_device_index", "current_device_idx"), _current_device),
            get_device_name=constant(host.NAME),
            get_device_properties=_properties,
            get_device_capability=constant(host.CAPABILITY) if module is torch.cuda else _supported_dtypes,
            can_device_access_peer=constant(True),
            utilization=_utilization,
            memory_usage=lambda device=None: round(100 * (1 - host.free_memory() / host.total_memory())),
        )
        stubs.unsupported("There is no GPU to measure.", "temperature", "power_draw", "clock_rate")
        stubs.unsupported(
            "It is meant for CUDA code; use torch's operators instead.",
            *("current_blas_handle", "current_solver_handle", "compile_shader", "load_metallib", "_compile_kernel"),
        )
    own = Stubs(patches, torch.cuda)
    own.silently(check_error=check_error, _exchange_device=_exchange, _maybe_exchange_device=_exchange)
    patches.on_import("torch.cuda.nccl", lambda nccl: Stubs(patches, nccl).unsupported(_NO_NCCL, *_NCCL_CALLS))
    first_request.add(patches, _serve_module_of_device)
    if compat.FftPlans is not None:
        first_request.add(patches, lambda late: late.redirect(compat.FftPlans, "__getitem__", constant(_NO_PLANS)))
    patches.on_import("torch.cuda.jiterator", lambda jit: _defer_refusal(patches, jit))


def install_hidden(patches: Patches) -> None:
    def serve_test_helpers(_: Any) -> None:
        for name, stand_in in (("setDevice", _exchange), ("setStream", nothing), ("clearCublasWorkspaces", nothing)):
            patches.set(compat.C, f"_cuda_{name}", stand_in)

    # They go round `torch.cuda` before and after each test for a GPU.
    patches.on_import(compat.TEST_HELPERS, serve_test_helpers)


def _defer_refusal(patches: Patches, jiterator: Any) -> None:
    """Defining a jiterator function needs no GPU, and portable programs do so on import. Only its call fails."""
    refuse = refusing("A function of torch.cuda.jiterator", _NO_SOURCE)
    patches.redirect(getattr(jiterator, "_JittedFunction", None), "__call__", refuse, optional=True)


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
    if compat.HAS_MODES:
        patches.set(torch.cpu, "__getattr__", borrowed)


class _Runtime(types.SimpleNamespace):
    """What `torch.cuda.cudart()` returns."""

    def __init__(self) -> None:
        succeeding = ("cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister")
        super().__init__(**dict.fromkeys(succeeding, constant(0)), cudaError=types.SimpleNamespace(success=0))

    def cudaMemGetInfo(self, device: int = 0) -> tuple[int, int]:
        return host.free_and_total_memory()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("cuda"):
            raise AttributeError(name)
        raise errors.unsupported(f"torch.cuda.cudart().{name}", "Use the matching function of torch.cuda instead.")


def _exchange(index: int) -> int:
    """Selects a GPU and returns the one before it. A negative index selects none."""
    if index < 0:
        return -1
    previous, state.thread.gpu_index = state.thread.gpu_index, index
    return previous


def _current_device() -> int:
    # The answer is about to be used as a device.
    if not frames.called_by_framework():
        first_request.fire()
    return state.thread.gpu_index


def _properties(device: Any = None) -> host.Properties:
    return host.Properties(multi_processor_count=torch.get_num_threads(), **_PROPERTIES)


def _supported_dtypes(device: Any = None) -> dict[str, Any]:
    return {"supported_dtypes": {value for value in vars(torch).values() if isinstance(value, torch.dtype)}}


def _utilization(device: Any = None) -> int:
    """The host's load, in per cent."""
    if not hasattr(os, "getloadavg"):
        raise errors.unsupported("torch.cuda.utilization", "There is no GPU to measure.")
    return min(100, round(100 * os.getloadavg()[0] / (os.cpu_count() or 1)))


def _selects(stubs: Stubs, name: str, index: int) -> bool:
    """Reports the choice of a GPU. A negative index chooses none, and works without one."""
    if index < 0 or frames.called_by_framework():
        return policy.on_cpu()
    return request("device", f"{stubs.module.__name__}.{name}", f"{stubs.device}:{index}")


def _set_device(stubs: Stubs, name: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    index = devices.index_of(args[0] if args else kwargs.get("device"))
    if _selects(stubs, name, index):
        _exchange(index)
    else:
        wrapped(*args, **kwargs)


def _patch_selector(stubs: Stubs, selector: Any) -> None:
    def init(wrapped: Any, self: Any, args: Any, kwargs: Any) -> None:
        device = args[0] if args else kwargs.get("device")
        index = -1 if device is None else devices.index_of(device)
        if _selects(stubs, selector.__name__, index):
            self.idx = self.prev_idx = index
        else:
            wrapped(*args, **kwargs)

    def enter(wrapped: Any, self: Any, args: Any, kwargs: Any) -> None:
        self.prev_idx = _exchange(self.idx)

    def leave(wrapped: Any, self: Any, args: Any, kwargs: Any) -> None:
        _exchange(self.prev_idx)

    stubs.patches.wrap(selector, "__init__", init)
    stubs.patches.redirect(selector, "__enter__", enter)
    stubs.patches.redirect(selector, "__exit__", leave)
