"""One framework's measurement, from its start to its records."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .... import isolation
from ....accounting.memory.closing import Closing
from ....accounting.record import Memory
from ....patching.patches import Patches
from ..stubs import Function
from . import origins, parts
from .census import Census
from .meter import Gpu

LEFT_OUT = "the CUDA context (often 300 MiB or more), cuDNN's and cuBLAS's workspaces, and the allocator's spare blocks"


class Measurement:
    def __init__(self, patches: Patches, framework: str, census: Census, leaves_out: Callable[[], str]) -> None:
        self._framework, self._census, self._leaves_out = framework, census, leaves_out
        self._is_child = isolation.IS_CHILD
        patches.on_undo(Closing(self._records).now)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_parent)

    def watch_births(self, patches: Patches, base: type) -> None:
        """Models are made by their constructor, or by a copy or a pickle."""

        def enrolling(original: Function) -> Function:
            def make(instance: Any, /, *args: Any, **kwargs: Any) -> None:
                original(instance, *args, **kwargs)
                self._census.enrol(instance)

            return make

        for name in ("__init__", "__setstate__"):
            patches.around(base, name, enrolling, stacks=True)

    def _forget_parent(self) -> None:
        self._is_child = True
        self._census.meter.forget_peaks()
        self._census.forget_calls()

    def _records(self) -> list[Memory]:
        gpu = max(self._census.meter.gpus.values(), key=lambda each: each.peak, default=Gpu(""))
        # A loader's workers have nothing to tell.
        if self._is_child and not gpu.peak:
            return []
        self._census.weigh()
        more: dict[str, Any] = {"with_fused_attention": gpu.fused_peak or None, "leaves_out": self._leaves_out()}
        records = [Memory(self._framework, "peak", gpu.name or None, gpu.peak, gpu.place._asdict(), **more)]
        for part in parts.choose(self._census.tops()) if gpu.peak else ():
            api = (not part.target_is_shared and part.target) or origins.target_of(part.model.kind) or part.name
            more = {name: value for name, value in part._asdict().items() if name != "model"}
            place = part.model.origin.place._asdict()
            records.append(Memory(self._framework, api, gpu.name, part.weights + part.working, place, **more))
        return records
