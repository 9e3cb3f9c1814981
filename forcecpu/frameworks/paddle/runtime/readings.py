"""For `--memory`: reads the GPU's share of Paddle's allocator after each operator.

What an operator needs while it runs is left out, because the CPU's kernels need more than the GPU's do.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

from ...common.memory.meter import Meter
from ...common.stubs import Function
from .. import compat
from ..core import placement
from ..core.placement import HOST, UNDECIDED
from . import memory


class _Thread(threading.local):
    on_host = False


class Readings:
    def __init__(self, meter: Meter) -> None:
        self._meter, self._thread = meter, _Thread()
        # The host's memory that no tensor of the program's accounts for, by the id of the object that keeps it.
        self._hidden: dict[int, list[Any]] = {}
        self._has_begun = False

    def begin(self, just_taken: int = 0) -> None:
        """The program has turned to the GPU. If its default is the host, all else that it holds so far is there."""
        if not self._has_begun and placement.default == HOST:
            memory.charge_host(memory.unlisted() - self._hidden_bytes() - just_taken)
        self._has_begun = True

    def is_paused(self) -> bool:
        return self._thread.on_host

    def take(self, where: int = UNDECIDED, briefly: int = 0) -> None:
        """`where` has been given a tensor. A CPU build's undecided default is the GPU in a GPU build."""
        if self._thread.on_host or not is_gpu(where) or (placement.default == HOST and not self._has_begun):
            return
        meter, main = self._meter, memory.main_gpu()
        where = main if where == UNDECIDED else where
        used = memory.in_use(where)
        if where == main and self._hidden:
            used = max(0, used - self._hidden_bytes())
        gpu = meter.gpu(f"gpu:{max(where, 0)}")
        meter.used, gpu.used = meter.used + used - gpu.used, used
        meter.note(gpu, briefly)

    def whole(self, where: int, function: Function, args: Any, kwargs: Any) -> Any:
        """Runs operators that are out of our sight, of which only the allocator's own peak tells."""
        self.take(where)
        earlier = memory.restart_allocator_peak()
        try:
            return function(*args, **kwargs)
        finally:
            # Paddle 2 cannot reset its peak, and then says nothing about a lower one.
            peak = compat.allocated(peak=True)
            self.take(where, peak - compat.allocated() if peak > earlier else 0)

    def on_host(self, keeper: Any, function: Function, args: Any, kwargs: Any) -> Any:
        """Runs work of the host's. What it leaves allocated lasts as long as `keeper`, or else its result."""
        if self._thread.on_host:
            return function(*args, **kwargs)
        before = memory.unlisted()
        try:
            self._thread.on_host = True
            result = function(*args, **kwargs)
        finally:
            self._thread.on_host = False
        if keeper is None:
            # Autograd may keep the inputs too, which stay listed as the host's for as long as we do.
            inputs = list(placement.tensors_in(args))
            self.hide(next(placement.tensors_in((result,)), result), memory.unlisted() - before, inputs)
        else:
            self.hide(keeper, memory.unlisted() - before)
        return result

    def hide(self, keeper: Any, nbytes: int, inputs: object = None) -> None:
        key, hidden = id(keeper), self._hidden
        if key in hidden:
            hidden[key][1] = max(0, hidden[key][1] + nbytes)
        elif nbytes > 0 and type(keeper).__weakrefoffset__:
            hidden[key] = [weakref.ref(keeper, lambda _: hidden.pop(key, None)), nbytes, inputs]

    def _hidden_bytes(self) -> int:
        return sum(nbytes for _, nbytes, _ in list(self._hidden.values()))

    def forget_graphs(self) -> None:
        """A backward pass has freed the activations that the host's results kept."""
        for key, (keeper, *_) in list(self._hidden.items()):
            if isinstance(keeper(), placement.Tensor):
                self._hidden.pop(key, None)


def is_gpu(where: int) -> bool:
    return where >= 0 or where == UNDECIDED
