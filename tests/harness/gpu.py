"""Builds the fake GPU in fake_gpu/, puts it beside a command, and reads its log."""

import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

from scripts import environments

SOURCES = Path(__file__).with_name("fake_gpu")
KERNELS = SOURCES / "gpu_kernels.py"
FORK_EACH = SOURCES / "fork_each.py"
# For a program that installs the kernels itself. Paddle would wait ten seconds for memory before each failure.
COMPUTING = {"PYTHONPATH": SOURCES, "FLAGS_gpu_allocator_retry_time": "0"}
LOG_VARIABLE = "FAKE_GPU_LOG"


@functools.lru_cache(maxsize=None)
def library():
    """The folder of the compiled driver, which is built once for each version of its sources."""
    sources = sorted([SOURCES / "build.sh", *SOURCES.glob("*.[ch]")])
    name = f"fake-gpu-{hashlib.sha256(b''.join(path.read_bytes() for path in sources)).hexdigest()[:12]}"
    folder = environments.HOME / name
    with environments.locked(name):
        if not (folder / "built").exists():
            subprocess.run(["sh", SOURCES / "build.sh"], env={**os.environ, "FAKE_GPU_LIB": str(folder)}, check=True)
            (folder / "built").touch()
    return folder


def beside(log, *command):
    """The command line that runs `command` with the fake GPU, whose events go to `log`."""
    return ["env", f"FAKE_GPU_LIB={library()}", "sh", SOURCES / "with-fake-gpu", log, *command]


def uses(events):
    """Contexts and allocations."""
    return [event for event in events if re.search(r" (context|alloc|pinned|oom) ", event)]


def contacts(events):
    """`uses`, and every time that the driver saw the GPU."""
    return uses(events) + [event for event in events if "devices=1" in event]
