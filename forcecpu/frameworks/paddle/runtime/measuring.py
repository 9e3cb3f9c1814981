"""`--memory` for Paddle: connects layers, optimisers and executors to the measurement."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import paddle

from ....accounting.memory import closing
from ....patching.patches import Patches
from ....state import State
from ...common.memory.census import Census
from ...common.memory.measurement import LEFT_OUT, Measurement
from ...common.memory.meter import Meter
from ...common.stubs import Function
from .. import compat
from ..core import default_place, placement, places
from ..core.placement import HOST, Tensor
from ..core.state import first_request, wrap_all_operators
from . import memory
from .readings import Readings, is_gpu

Layer = paddle.nn.Layer


class _Layers(Census):
    def children_of(self, layer: Any) -> Iterable[tuple[str, Any]]:
        return _table(layer, "_sub_layers", Layer).items()

    def tensors_of(self, layer: Any) -> tuple[list[Any], list[Any]]:
        return list(_table(layer, "_parameters", Tensor).values()), list(_table(layer, "_buffers", Tensor).values())

    def bytes_on_gpu(self, tensor: Any) -> tuple[int, int]:
        if not (is_gpu(placement.of(tensor)) and compat.is_initialized(tensor)):
            return 0, 0
        # `size_of` needs dynamic mode, which Paddle has left by the time of our exit hook.
        size = math.prod(tensor.shape) * compat.element_size(tensor)
        return size, 0 if tensor.stop_gradient or tensor._grad_ivar() is None else size

    def records_gradients(self) -> bool:
        return compat.is_grad_enabled()


class _Watch(State):
    def __init__(self) -> None:
        self.census = _Layers(Meter())
        self.readings = Readings(self.census.meter)
        self.steps: dict[int, int] = {}


watch = _Watch()


def install(patches: Patches) -> None:
    if not compat.COUNTS_HOST_MEMORY:
        return closing.refuse("Paddle", "2.5")
    Measurement(patches, "paddle", watch.census, _left_out).watch_births(patches, Layer)
    patches.around(Layer, "__call__", _calling, stacks=True)
    patches.wrap(Tensor, "backward", _backward, stacks=True)
    for owner, name in ((paddle.autograd, "backward"), (paddle, "grad")):
        patches.wrap(owner, name, _backward, stacks=True)
    patches.wrap(paddle.static.Executor, "run", _execute, stacks=True)
    patches.wrap(paddle.optimizer.Optimizer, "_create_optimization_pass", _update, stacks=True)
    wrap_all_operators.fire()
    for owner in (compat.ops, compat.legacy_ops):
        for name in {"run_program", "pir_run_program"} & vars(owner).keys():
            patches.wrap(owner, name, _run_compiled, stacks=True)
    memory.open_ledger(watch.readings.take)
    first_request.add(patches, lambda _: watch.readings.begin())


def _left_out() -> str:
    if placement.holds_half:
        return f"{LEFT_OUT}. What a backward pass in half precision keeps is counted as float32, which is too much"
    return LEFT_OUT


def _calling(original: Function) -> Function:
    census, readings = watch.census, watch.readings

    def __call__(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not paddle.in_dynamic_mode():
            return original(layer, *args, **kwargs)
        readings.take()
        return census.call(layer, run, (layer, *args), kwargs)

    def run(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Autograd keeps tensors of the host's that Python has let go of.
        if compat.is_grad_enabled() and not readings.is_paused() and _is_all_on_host(layer, args):
            return readings.on_host(None, original, (layer, *args), kwargs)
        result = original(layer, *args, **kwargs)
        readings.take()
        return result

    return __call__


def _is_all_on_host(layer: Any, args: Any) -> bool:
    return not is_gpu(placement.among(args)) and set(map(placement.of, _weights(layer))) == {HOST}


def _weights(layer: Any) -> Iterator[Any]:
    for each in layer.sublayers(include_self=True):
        yield from _table(each, "_parameters", Tensor).values()


def _backward(wrapped: Any, tensor: Any, args: Any, kwargs: Any) -> Any:
    where = placement.among([tensor, *args[:1]])
    if is_gpu(where):
        return watch.readings.whole(where, wrapped, args, kwargs)
    try:
        return wrapped(*args, **kwargs)
    finally:
        watch.readings.forget_graphs()


def _run_compiled(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return watch.readings.whole(placement.of_operator(args[:2]), wrapped, args, kwargs)


def _execute(wrapped: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    name = places.name_of(default_place.resolved(executor.place))
    if name is None:
        return watch.readings.on_host(executor, wrapped, args, kwargs)
    return watch.readings.whole(places.placement_named(name), wrapped, args, kwargs)


def _update(wrapped: Any, optimiser: Any, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    count = watch.steps[id(optimiser)] = watch.steps.get(id(optimiser), 0) + 1
    watch.readings.take()
    if not count & (count - 1) and paddle.in_dynamic_mode():
        masters = getattr(optimiser, "_master_weights", {})
        for weight in placement.tensors_in([optimiser._parameter_list]):
            names = (weight.name, getattr(masters.get(weight.name), "name", None))
            tables = (masters, *optimiser._accumulators.values())
            state = (table[name] for table in tables for name in names if name in table)
            watch.census.optimiser_state[id(weight)] = sum(map(placement.size_of, state))
        watch.census.weigh()
    return result


def _table(layer: Any, name: str, kind: type) -> dict[str, Any]:
    members = vars(layer).get(name, {}) if isinstance(layer, Layer) else {}
    return {key: value for key, value in members.items() if isinstance(value, kind)}
