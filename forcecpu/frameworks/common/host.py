"""The host's cores and memory, and its description as a GPU to a program that asks what it has."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

NAME = "CPU (forcecpu)"
# Old enough that nobody looks for special kernels, and new enough for float16 and bfloat16.
CAPABILITY = (8, 0)

_OPENMP = "OMP_NUM_THREADS"

# A fact about the process, since Paddle is imported only once.
_before_paddle: str | None = None


class Properties(SimpleNamespace):
    """The fields that both frameworks give for a GPU, and any `more`."""

    def __init__(self, **more: Any) -> None:
        major, minor = CAPABILITY
        super().__init__(name=NAME, major=major, minor=minor, total_memory=total_memory(), is_multi_gpu_board=0, **more)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.total_memory)

    def __reduce__(self) -> tuple[Any, ...]:
        return SimpleNamespace, (), vars(self)


def note_thread_setting() -> None:
    """Call this before Paddle is imported, which sets OMP_NUM_THREADS to 1 if it finds none."""
    global _before_paddle
    _before_paddle = os.environ.get(_OPENMP, "")


def threads_wanted() -> int:
    """The user's own thread setting if there is one, and otherwise every allowed core."""
    openmp = os.environ.get(_OPENMP, "")
    if openmp == "1":
        openmp = variable_at_start(_OPENMP) if _before_paddle is None else _before_paddle
    for text in (openmp, os.environ.get("MKL_NUM_THREADS", ""), os.environ.get("OPENBLAS_NUM_THREADS", "")):
        # OpenMP takes a list, one number for each level of nesting.
        number = text.partition(",")[0].strip()
        if number.isdecimal() and int(number) > 0:
            return int(number)
    return allowed_cores()


def variable_at_start(name: str) -> str:
    """A variable as the process was started with it. Empty where the system does not tell."""
    entries = (entry.partition("=") for entry in _read("/", "proc/self/environ").split("\0"))
    return next((value for key, _, value in entries if key == name), "")


def allowed_cores(root: str = "/") -> int:
    """The cores in the process's affinity mask, capped by the CPU quota of its container."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A thread that the quota throttles holds up all the others, so part of a core is not counted.
    return max(1, min([cores, *map(math.floor, _quotas(root))]))


def _quotas(root: str) -> list[float]:
    """The quota, in cores, of each control group that has one."""
    limits = _limits(root, "cpu", version_1=("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return [limit[0] / limit[1] for limit in limits if len(limit) == 2]


def _limits(root: str, controller: str, version_1: tuple[str, ...]) -> Iterator[list[int]]:
    """The numbers that limit each control group, from the top down to the process's own.

    Version 2 of cgroups has them in CONTROLLER.max, and version 1 in the files `version_1`.
    """
    for line in _read(root, "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        parts = [part for part in group.split("/") if part]
        for depth in range(len(parts) + 1):
            folder = os.path.join(root, "sys/fs/cgroup", controller if controllers else "", *parts[:depth])
            files = version_1 if controllers else (f"{controller}.max",)
            words = " ".join(_read(folder, name) for name in files).split()
            if words and all(word.isdecimal() and int(word) for word in words):
                yield list(map(int, words))


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def total_memory() -> int:
    return free_and_total_memory()[1]


def free_memory() -> int:
    return free_and_total_memory()[0]


def free_and_total_memory(root: str = "/") -> tuple[int, int]:
    """The machine's memory, or what the tightest of the process's control groups allows."""
    if sys.platform == "win32":
        # MEMORYSTATUSEX: its own size, then the total and the available physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[2], status[1]
    else:
        page = os.sysconf("SC_PAGE_SIZE")
        total = os.sysconf("SC_PHYS_PAGES") * page
        free = int(_word("/proc/meminfo", after="MemAvailable:") or total // 2048) * 1024
        for limit, *_ in _limits(root, "memory", version_1=("memory.limit_in_bytes",)):
            if limit < total:
                total, free = limit, min(free, max(0, limit - resident_memory()))
        return free, total


def resident_memory() -> int:
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS, whose third word is the working set. -1 stands for this process.
        counters = (ctypes.c_uint64 * 9)()
        ctypes.windll.kernel32.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return counters[2]
    else:
        return int(_word("/proc/self/status", after="VmRSS:") or 0) * 1024


def _word(path: str, after: str) -> str:
    """The word of a file that follows `after`. Empty if there is none."""
    return next(iter(_read("/", path).partition(after)[2].split()), "")
