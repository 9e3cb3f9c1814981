"""Memory statistics. "Allocated" is what the live tensors on a GPU take; the GPU's size is the host's."""

from __future__ import annotations

import collections
import contextlib
import os
from typing import Any

import torch

from ....accounting import text
from ....patching.patches import Patches
from ...common import host
from ...common.stubs import constant, nothing
from ..core import devices, storage_table
from ..core.placement import Block
from ..core.state import state
from ..core.stubs import Stubs, device_stubs
from ..core.triggers import request

_BYTES = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
_OTHERS = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")
_EVENTS = ("num_alloc_retries", "num_ooms", "num_sync_all_streams", "num_device_alloc", "num_device_free")
_CURRENT = "memory_allocated memory_reserved memory_cached current_allocated_memory driver_allocated_memory"
_PEAK = "max_memory_allocated max_memory_reserved max_memory_cached"
_RESETS = "reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached"
_NO_WORK = """empty_cache empty_host_cache reset_accumulated_memory_stats reset_accumulated_host_memory_stats
    reset_peak_host_memory_stats caching_allocator_enable"""


class MemPool:
    """A pool only decides where the GPU's allocator puts things."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        request("device", "torch.cuda.MemPool", "cuda")
        self.id = (0, id(self))

    def use_count(self) -> int:
        return 1

    def snapshot(self, *args: Any, **kwargs: Any) -> list[Any]:
        return []


def install(patches: Patches) -> None:
    for stubs in device_stubs(patches):
        stubs.queries(
            **dict.fromkeys(_CURRENT.split(), _current),
            **dict.fromkeys(_PEAK.split(), _peak),
            **dict.fromkeys(("mem_get_info", "get_memory_info"), lambda device=None: host.free_and_total_memory()),
            **dict.fromkeys(("host_memory_stats", "host_memory_stats_as_nested_dict"), dict),
            recommended_max_memory=host.total_memory,
            device_memory_used=lambda device=None: host.total_memory() - host.free_memory(),
            memory_stats=_flat_stats,
            memory_stats_as_nested_dict=_nested_stats,
            memory_summary=_summary,
            memory_snapshot=lambda *args, **kwargs: [],
            list_gpu_processes=lambda device=None: f"process {os.getpid()} uses {text.size(_current())} on the CPU",
            get_per_process_memory_fraction=lambda device=None: state.memory_fraction,
            get_allocator_backend=constant("native"),
        )
        stubs.silently(
            **dict.fromkeys(_RESETS.split(), _reset_peak),
            **dict.fromkeys(_NO_WORK.split(), nothing),
            **dict.fromkeys(("use_mem_pool", "caching_allocator_disabled"), lambda *_, **__: contextlib.nullcontext()),
        )
        stubs.requests(set_per_process_memory_fraction=_set_fraction)
        stubs.unsupported(
            "It works with raw pointers to the GPU; allocate with torch.empty instead.",
            *("caching_allocator_alloc", "caching_allocator_delete", "change_current_allocator"),
        )
    Stubs(patches, torch.cuda.memory).silently(_record_memory_history=nothing, _set_allocator_settings=nothing)
    Stubs(patches, torch.cuda.memory).unsupported("Use torch.profiler's profile_memory instead.", "_dump_snapshot")


def _gpu(device: Any) -> devices.VirtualGpu:
    Block.smallest_result = 0
    storage_table.sweep()
    return devices.gpus[devices.index_of(device)]


def _current(device: Any = None) -> int:
    return _gpu(device).allocated


def _peak(device: Any = None) -> int:
    return _gpu(device).peak


def _reset_peak(device: Any = None) -> None:
    _gpu(device).peak = _current(device)


def _set_fraction(fraction: float, device: Any = None) -> None:
    if not 0 <= fraction <= 2:
        raise ValueError(f"Invalid fraction value: {fraction}")
    state.memory_fraction = fraction


def _nested_stats(device: Any = None) -> dict[str, Any]:
    unused = dict.fromkeys(("current", "peak", "allocated", "freed"), 0)
    current, peak = _current(device), _peak(device)
    used = {"current": current, "peak": peak, "allocated": peak, "freed": peak - current}
    stats: dict[str, Any] = dict.fromkeys(_EVENTS, 0)
    for name in (*_BYTES, *_OTHERS):
        figures = used if name in _BYTES else unused
        stats[name] = {"all": dict(figures), "large_pool": dict(figures), "small_pool": dict(unused)}
    return stats


def _flat_stats(device: Any = None) -> dict[str, int]:
    def flatten(prefix: str, node: Any) -> list[tuple[str, int]]:
        if not isinstance(node, dict):
            return [(prefix[:-1], node)]
        return [pair for key, child in node.items() for pair in flatten(f"{prefix}{key}.", child)]

    return collections.OrderedDict(sorted(flatten("", _nested_stats(device))))


def _summary(device: Any = None, abbreviated: bool = False) -> str:
    current, peak = text.size(_current(device)), text.size(_peak(device))
    return f"forcecpu keeps this program on the CPU: {current} redirected, {peak} at peak\n"
