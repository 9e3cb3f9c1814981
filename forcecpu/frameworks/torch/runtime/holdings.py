"""For `--memory`: the storages that a GPU would hold. Each counts for as long as it lives there."""

from __future__ import annotations

from typing import Any

from ....patching.patches import Patches
from ...common.memory.meter import Gpu, Meter
from .. import compat

# torch's allocator hands out multiples of this.
_ROUNDING = 512


class Holding:
    __slots__ = ("along", "gpu", "is_scores", "meter", "nbytes", "requested")

    def __init__(self, meter: Meter, gpu: Gpu, nbytes: int, is_scores: bool = False) -> None:
        self.meter, self.gpu, self.is_scores = meter, gpu, is_scores
        self.requested, self.nbytes = nbytes, 0
        self.along: Holding | None = None
        self.resize(nbytes)

    def resize(self, nbytes: int) -> None:
        added = nbytes + -nbytes % _ROUNDING - self.nbytes
        self.nbytes += added
        if self.is_scores:
            self.gpu.scores += added
        self.gpu.used += added
        self.meter.used += added
        self.meter.note(self.gpu)

    def __del__(self) -> None:
        self.gpu.used -= self.nbytes
        self.meter.used -= self.nbytes
        if self.is_scores:
            self.gpu.scores -= self.nbytes


class _Placed:
    """Hears of each storage that is given a placement. That has the last word over what an operator suggested."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def __set__(self, storage: Any, block: Any) -> None:
        storage.__dict__["_forcecpu_block"] = block
        held, meter = storage._forcecpu_held, self._meter
        if block is None:
            storage._forcecpu_held = None
        elif not held or held.meter is not meter or held.gpu.name != block.gpu.name:
            storage._forcecpu_held = Holding(meter, meter.gpu(block.gpu.name), block.nbytes)


def watch_placements(patches: Patches, meter: Meter) -> None:
    # Never undone, because another thread's operator may be reading it.
    compat.Storage._forcecpu_held = None
    patches.set(compat.Storage, "_forcecpu_block", _Placed(meter))
