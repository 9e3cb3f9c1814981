"""For `--memory`: a dispatch mode that counts every result on the GPU.

Tracking sees only what comes back to Python. This also sees what autograd saves, autocast's copies, the backward pass
and TorchScript.
"""

from __future__ import annotations

import threading
from typing import Any

import torch

from ...common import trees
from ...common.memory.meter import Gpu, Meter
from .. import compat
from ..core import dispatch, placement
from ..core.placement import Tensor, thread, untyped_storage, without_overrides
from .gpu_routes import Routes
from .holdings import Holding

_is_cpu, _bytes_in, _exclude = compat.is_cpu, compat.bytes_in, compat.exclude_key
_CONJUGATE, _NEGATIVE = map(compat.parse_key, ("Conjugate", "Negative")) if compat.CAN_MEASURE_MEMORY else (0, 0)


class Counting(compat.dispatch_mode()):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self.meter, self.routes, self.is_on = meter, Routes(meter), True
        # By id, which spares an operator's hash, written in Python. A view's route is None.
        self._plans: dict[int, tuple[Any, Any, bool]] = {}
        self._operators: list[Any] = []
        self._thread = threading.local()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise dynamo would pass over every function, which `torch.cond` and `fullgraph=True` cannot bear."""
        return True

    def enter_thread(self) -> None:
        """Lies beneath the program's own modes. Leaving `inference_mode` deafens a mode that was pushed inside it."""
        if not hasattr(self._thread, "end"):
            self._thread.end = _ThreadEnd(self)
        self._restack(self.is_on)

    def is_alone(self) -> bool:
        return self.is_on and compat.dispatch_mode_count() == 1 and compat.dispatch_mode_at(0) is self

    def leave_thread(self) -> None:
        self._restack(False)

    def switch_off(self) -> None:
        """Other threads keep the mode until they end, and it passes their operators on."""
        self.is_on = False
        self.leave_thread()

    def _restack(self, with_self: bool) -> None:
        others = [compat.pop_dispatch_mode(None) for _ in range(compat.dispatch_mode_count())]
        for mode in [self] * with_self + [mode for mode in reversed(others) if mode is not self]:
            compat.push_dispatch_mode(mode)

    def count(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, route, may_conjugate = self._plans.get(id(operator)) or self._plan(operator)
        where = thread.running
        if may_conjugate:
            # torch switches these off beneath a mode, and a kernel that uses `conj()`, as pinv does, would be wrong.
            _exclude(_CONJUGATE, False)
            _exclude(_NEGATIVE, False)
        with without_overrides():
            result = call(*args, **kwargs) if kwargs else call(*args)
            # What runs on the host, or in our own code, counts only if it is given a placement afterwards.
            if route is None or where is False or not self.is_on:
                return result
            gpu = (self.meter.gpus.get(where.name) or self.meter.gpu(where.name)) if where else _gpu_among(args)
            if route and gpu:
                route(gpu, args, result, self.hold)
            elif type(result) is Tensor:
                self.hold(result, gpu)
            elif isinstance(result, (tuple, list)):
                for tensor in trees.find(Tensor, result):
                    self.hold(tensor, gpu)
        return result

    def _plan(self, operator: Any) -> tuple[Any, Any, bool]:
        is_view = getattr(operator, "is_view", False) and not dispatch.is_composite(operator)
        is_pointwise = torch.Tag.pointwise in getattr(operator, "tags", ())
        is_simple = is_view or (is_pointwise and dispatch.has_kernel(operator, "CPU"))
        self._operators.append(operator)
        call = operator._op if type(operator) is compat.Overload else operator
        plan = self._plans[id(operator)] = call, None if is_view else self.routes.of(operator), not is_simple
        return plan

    def hold(self, tensor: Any, gpu: Gpu | None, is_scores: bool = False) -> Any:
        try:
            storage = untyped_storage(tensor) if type(tensor) is Tensor and _is_cpu(tensor) else None
        except RuntimeError:
            storage = placement.storage_of(tensor)
        if storage is None:
            return None
        held = storage._forcecpu_held
        if held:
            # An `out` argument may have grown.
            if held.requested < _bytes_in(storage):
                held.requested = _bytes_in(storage)
                held.resize(held.requested)
        elif storage._forcecpu_gpu is not False:
            held = storage._forcecpu_held = Holding(self.meter, gpu, _bytes_in(storage), is_scores) if gpu else False
        return held


# Set afterwards, or torch would wrap it in a function that imports its compiler.
Counting.__torch_dispatch__ = Counting.count


class _ThreadEnd:
    """torch would release a mode after Python has let go of the thread, which can hang."""

    def __init__(self, mode: Counting) -> None:
        self._mode, self._ident = mode, threading.get_ident()

    def __del__(self, get_ident: Any = threading.get_ident) -> None:
        if self._ident == get_ident() and compat is not None:
            self._mode.leave_thread()


def _gpu_among(args: Any) -> Gpu | None:
    """Where an operator of the backward pass runs.

    A gradient passes through a transfer unchanged, so it is what the forward pass saved that tells the host's part
    from the GPU's. The host's gradients have False for their holding, and no say.
    """
    gpu = None
    for tensor in trees.find(Tensor, args):
        held: Any = getattr(placement.storage_of(tensor), "_forcecpu_held", False)
        if held:
            gpu = held.gpu
        elif held is None and tensor.dim() and tensor.is_floating_point() and tensor.numel() > 1:
            return None
    return gpu
