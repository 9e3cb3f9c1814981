"""How many cores this process may use."""

from __future__ import annotations

import math
import os

_OPENMP = "OMP_NUM_THREADS"

_before_paddle: str | None = None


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
    """The quota, in cores, of each control group from the process's own up to the top."""
    quotas = []
    for line in _read(root, "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        parts = [part for part in group.split("/") if part]
        for depth in range(len(parts) + 1):
            folder = os.path.join(root, "sys/fs/cgroup", "cpu" if controllers else "", *parts[:depth])
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = " ".join(_read(folder, name) for name in files).split()
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                quotas.append(int(words[0]) / int(words[1]))
    return quotas


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
