"""The virtual GPU's figures, as the frameworks report them."""

from __future__ import annotations

import os
import sys

from ..accounting import policy
from ..frameworks.common import host
from . import absence
from .smi_command import Gpus


def now() -> Gpus:
    free, total = host.free_and_total_memory()
    return Gpus(host.NAME, "{}.{}".format(*host.CAPABILITY), absence.count(), total, free, _used(), os.getpid())


def _used() -> int:
    """What the program holds. The rest of the host's memory in use counts as reserved, so the GPU looks idle."""
    # A framework that is still being imported has no such function yet.
    with policy.already_counted():
        return sum(
            getattr(sys.modules.get(module), "memory_allocated", int)()
            for module in ("torch.cuda", "paddle.device.cuda")
        )
