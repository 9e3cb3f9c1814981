"""The host, described as a GPU to a program that asks what it has."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

NAME = "CPU (forcecpu)"
# Old enough that nobody looks for special kernels, and new enough for float16 and bfloat16.
CAPABILITY = (8, 0)

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def total_memory() -> int:
    return _memory()[1]


def free_memory() -> int:
    return _memory()[0]


def _memory() -> tuple[int, int]:
    if sys.platform == "win32":
        # MEMORYSTATUSEX: its own size, then the total and the available physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[2], status[1]
    else:
        page = os.sysconf("SC_PAGE_SIZE")
        total = os.sysconf("SC_PHYS_PAGES") * page
        free = int(_word("/proc/meminfo", after="MemAvailable:") or total // 2048) * 1024
        for limit in filter(str.isdecimal, map(_word, _CONTAINER_LIMITS)):
            if int(limit) < total:
                resident = int(_word("/proc/self/status", after="VmRSS:") or 0) * 1024
                total, free = int(limit), min(free, max(0, int(limit) - resident))
        return free, total


def _word(path: str, after: str = "") -> str:
    """The first word of a file, or the one that follows `after`. Empty if there is none."""
    try:
        text = Path(path).read_text(encoding="ascii", errors="replace")
    except OSError:
        return ""
    return next(iter((text.partition(after)[2] if after else text).split()), "")
