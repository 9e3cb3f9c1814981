"""The program's models, with the weights and the working memory of each. What is learned outlasts them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ....introspection import frames
from . import origins
from .meter import Meter


class Model:
    """What is known of one module, layer or predictor."""

    def __init__(self, instance: Callable[[], Any], kind: type, origin: origins.Origin) -> None:
        self.instance, self.kind, self.origin = instance, kind, origin
        self.name = kind.__name__
        self.parent: Model | None = None
        self.children: dict[str, Model] = {}
        self.has_parameters = self.was_on_gpu = False
        # Its own tensors on the GPU, and their gradients and optimiser state. By id, since weights may be tied.
        self.weights: dict[int, int] = {}
        self.training: dict[int, int] = {}
        self.calls, self.weigh_at = 0, 1
        self.first_callers: tuple[origins.Maker, ...] = ()
        # The most that calls needed, and the most that they left for a backward pass.
        self.rise = self.kept = 0
        self.carried = 0
        self.outermost_call: object = None

    def members(self) -> dict[str, Model]:
        """Its children, without those that it only shares with an earlier parent."""
        return {name: child for name, child in self.children.items() if child.parent is self}

    def family(self) -> Iterator[Model]:
        yield self
        for child in self.members().values():
            yield from child.family()

    def lineage(self) -> Iterator[Model]:
        yield self
        if self.parent is not None:
            yield from self.parent.lineage()

    def activations(self) -> tuple[int, int]:
        """`rise` and `kept`. A list of layers is never called itself, and has those of its members."""
        if self.calls:
            return self.rise, self.kept
        members = [child.activations() for child in self.members().values()]
        kept = sum(each for _, each in members)
        return kept + max((rise - each for rise, each in members), default=0), kept

    def weight(self) -> int:
        return sum(_sum(each.weights) for each in self.family())

    def size(self) -> int:
        return self.weight() + self.activations()[0]


class Census:
    """A framework supplies the first four methods."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.optimiser_state: dict[int, int] = {}
        self._alive: dict[int, Model] = {}
        self._unweighed: dict[int, Model] = {}
        # The models without a parent, by class and origin: the latest that lived together, and the largest such group.
        self._tops: dict[object, list[Model]] = {}
        self._fullest: dict[object, list[Model]] = {}

    def children_of(self, instance: Any) -> Iterable[tuple[str, Any]]:
        raise NotImplementedError

    def tensors_of(self, instance: Any) -> tuple[list[Any], list[Any]]:
        """Its own parameters, and its own buffers."""
        raise NotImplementedError

    def bytes_on_gpu(self, tensor: Any) -> tuple[int, int]:
        """Those of the tensor, and those of its gradient."""
        raise NotImplementedError

    def records_gradients(self) -> bool:
        raise NotImplementedError

    def enrol(self, instance: Any, origin: origins.Origin | None = None) -> Model:
        key, alive, unweighed = id(instance), self._alive, self._unweighed
        if key not in alive:
            reference = weakref.ref(instance, lambda _: (alive.pop(key, None), unweighed.pop(key, None)))
            alive[key] = unweighed[key] = Model(reference, type(instance), origin or origins.here(type(instance)))
        return alive[key]

    def call(self, instance: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Runs a call of the model `instance`."""
        meter, thread = self.meter, self.meter.thread
        model = self._alive.get(id(instance)) or self.enrol(instance, origins.UNKNOWN)
        before, high, depth = meter.used, thread.high, thread.depth
        if not depth:
            thread.outermost_call = object()
            if not model.calls:
                model.first_callers = origins.here(model.kind).makers
                self.weigh([model, *list(self._unweighed.values())])
        try:
            thread.high, thread.depth = before, depth + 1
            return function(*args, **kwargs)
        finally:
            # A layer that is applied many times in one pass keeps its activations each time.
            if model.outermost_call is not thread.outermost_call:
                model.carried, model.outermost_call = 0, thread.outermost_call
            model.rise = max(model.rise, model.carried + thread.high - before)
            if meter.used > before and self.records_gradients():
                model.carried += meter.used - before
                model.kept = max(model.kept, model.carried)
            # A model that is called by another, but is no part of it, answers for its own activations.
            is_separate = model.parent is None and model.was_on_gpu
            thread.high, thread.depth = max(high, meter.used if is_separate else thread.high), depth
            model.calls += 1
            # It may be gone by the end. Weights seldom change, so it is weighed ever more rarely.
            if not depth and model.calls >= model.weigh_at:
                self.weigh([model, *list(self._unweighed.values())])

    def weigh(self, models: Iterable[Model] | None = None) -> None:
        """Notes the present structure and weights of `models`, or of all."""
        models = list(self._alive.values() if models is None else models)
        done: set[Model] = set()
        for model in models:
            try:
                self._weigh(model, done)
            except Exception as error:
                # Another thread may be changing it, and a subclass may refuse anything. The program has to go on.
                if frames.is_interruption(error):
                    raise
        for model in models:
            if model.parent is None and any(each.has_parameters or each.weights for each in model.family()):
                self._add_top(model)

    def tops(self) -> Iterator[tuple[Model, int]]:
        """The models that are part of no other. Those of one class, origin and size come as one, with their number."""
        for key, latest in list(self._tops.items()):
            alike: dict[int, list[Model]] = {}
            for model in _fuller(latest, self._fullest.get(key, [])):
                alike.setdefault(model.weight(), []).append(model)
            yield from ((max(models, key=Model.size), len(models)) for models in alike.values())

    def forget_calls(self) -> None:
        self._tops.clear()
        self._fullest.clear()
        for model in list(self._alive.values()):
            model.rise = model.kept = 0

    def _weigh(self, model: Model, done: set[Model]) -> None:
        instance = model.instance()
        if instance is None or model in done:
            return
        done.add(model)
        self._unweighed.pop(id(instance), None)
        # It has outlived a wrapper that never ran, such as an exporter's.
        if model.parent is not None and model.parent.instance() is None and model.calls > model.parent.calls == 0:
            model.parent = None
        model.weigh_at = 2 * model.calls + 1
        parameters, buffers = self.tensors_of(instance)
        sizes = {id(tensor): self.bytes_on_gpu(tensor) for tensor in (*parameters, *buffers)}
        weights = {key: own for key, (own, _) in sizes.items() if own}
        training = {key: sizes[key][1] + self.optimiser_state.get(key, 0) for key in weights}
        model.has_parameters |= bool(parameters)
        model.weights = weights or model.weights
        model.training = max(training, model.training, key=_sum)
        children = {name: self.enrol(child, origins.UNKNOWN) for name, child in self.children_of(instance)}
        model.children = {name: child for child, name in {child: name for name, child in children.items()}.items()}
        for child in model.children.values():
            # A layer may hold the model that it is part of.
            if (child.parent is None or child.parent.instance() is None) and child not in model.lineage():
                child.parent = model
            self._weigh(child, done)
        model.was_on_gpu = bool(model.weights) or any(child.was_on_gpu for child in model.children.values())

    def _add_top(self, model: Model) -> None:
        key = (model.kind, model.origin)
        known = self._tops.setdefault(key, [])
        if model in known:
            return
        alive = [each for each in known if each.instance() is not None]
        # A program may build one model after another without end.
        if len(alive) < len(known):
            self._fullest[key] = _fuller(known, self._fullest.get(key, []))
        self._tops[key] = [*alive, model]


def _fuller(*groups: list[Model]) -> list[Model]:
    free = ([model for model in group if model.parent is None] for group in groups)
    return max(free, key=lambda group: sum(map(Model.size, group)))


def _sum(sizes: dict[int, int]) -> int:
    return sum(sizes.values())
