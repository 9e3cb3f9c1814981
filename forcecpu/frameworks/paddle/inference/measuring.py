"""`--memory` for predictors. Each is a model without parts, and one for the CPU is charged to the host."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from paddle import inference

from ....patching.patches import Patches
from ....rules import scope
from ....state import State
from ...common.memory import origins
from .. import compat
from ..core.placement import UNDECIDED
from ..runtime import memory
from ..runtime.measuring import watch
from .predictors import OneDnnFallbackPredictor

_CREATE = origins.Maker("paddle.inference.create_predictor", None, False)


class _Known(State):
    def __init__(self) -> None:
        # Paddle's own predictors that a rule has moved off the GPU.
        self.moved: WeakSet[Any] = WeakSet()
        self.on_host: WeakSet[Any] = WeakSet()
        self.host_inputs: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


_known = _Known()


def install(patches: Patches) -> None:
    if compat.COUNTS_HOST_MEMORY:
        patches.wrap(inference, "create_predictor", _create, stacks=True)
        patches.wrap(OneDnnFallbackPredictor, "_run", _run_on_gpu, stacks=True)
        patches.wrap(inference.Predictor, "run", _run, stacks=True)
        for name in ("clone", "get_input_handle"):
            patches.wrap(inference.Predictor, name, _derive, stacks=True)
        patches.wrap(inference.Tensor, "copy_from_cpu", _feed, stacks=True)


def _create(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    before = memory.unlisted()
    predictor = wrapped(*args, **kwargs)
    nbytes = max(0, memory.unlisted() - before)
    if type(predictor) is not OneDnnFallbackPredictor:
        if not scope.holds(scope.MOVED):
            _known.on_host.add(predictor)
            watch.readings.hide(predictor, nbytes)
            return predictor
        _known.moved.add(predictor)
    origin = origins.here(inference.Predictor)
    model = watch.census.enrol(predictor, origin._replace(makers=(*origin.makers, _CREATE)))
    model.name, model.has_parameters, model.weights = "Predictor", True, {id(predictor): nbytes}
    watch.census.weigh([model])
    watch.readings.begin(nbytes)
    watch.readings.take()
    return predictor


def _run_on_gpu(wrapped: Any, predictor: Any, args: Any, kwargs: Any) -> Any:
    watch.readings.take()
    return watch.census.call(predictor, watch.readings.whole, (UNDECIDED, wrapped, args, kwargs), {})


def _run(wrapped: Any, predictor: Any, args: Any, kwargs: Any) -> Any:
    if predictor in _known.on_host:
        return watch.readings.on_host(predictor, wrapped, args, kwargs)
    return _run_on_gpu(wrapped, predictor, args, kwargs) if predictor in _known.moved else wrapped(*args, **kwargs)


def _derive(wrapped: Any, predictor: Any, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    if predictor in _known.on_host:
        if isinstance(result, inference.Predictor):
            _known.on_host.add(result)
        else:
            _known.host_inputs[result] = predictor
    return result


def _feed(wrapped: Any, handle: Any, args: Any, kwargs: Any) -> Any:
    predictor = _known.host_inputs.get(handle)
    return wrapped(*args, **kwargs) if predictor is None else watch.readings.on_host(predictor, wrapped, args, kwargs)
