"""Chooses the top-level sub-models, and a target of `--only` for each.

Separate models are parts as they are. A program's only model is split into its children, unless another module's
class has built it: then it is something that the program embeds.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import origins
from .census import Model
from .origins import Maker

_WRAPPERS = ("DataParallel", "DistributedDataParallel", "OptimizedModule")
_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict", "LayerList", "LayerDict")
_MOST_PARTS = 100


class Part(NamedTuple):
    name: str
    model: Model
    weights: int
    working: int
    target: str | None = None
    target_is_shared: bool = False


def choose(tops: Iterable[tuple[Model, int]]) -> list[Part]:
    """The parts that would use the GPU, largest first."""
    copies = {_unwrapped(model): count for model, count in tops if model.size() or _was_called(model)}
    proper = [model for model in copies if _has_parameters(model)]
    parts = []
    for top, count in copies.items():
        is_whole_program = proper == [top] and count == 1 and not _is_embedded(top)
        counted: set[int] = set()
        for name, model in _split(top.name, top) if is_whole_program else _unpacked(top.name, top):
            weights, training = _weigh(model, counted)
            label = name if count == 1 else f"{name} ({count} of them)"
            parts.append(Part(label, model, weights * count, training * count + model.activations()[0]))
    parts.sort(key=lambda part: part.weights + part.working, reverse=True)
    reaches = {part.model: _Reach(part.model) for part in parts if _has_parameters(part.model)}
    least = (parts[0].weights + parts[0].working) // 20 if parts else 0
    shown = [part for part in parts if part.weights or part.working > least][:_MOST_PARTS]
    return _told_apart([_with_target(part, reaches, copies) for part in shown])


def _weigh(model: Model, counted: set[int]) -> tuple[int, int]:
    """Tied weights count towards the first part that has them."""
    weights = {key: size for each in model.family() for key, size in each.weights.items() if key not in counted}
    training = {key: size for each in model.family() for key, size in each.training.items() if key not in counted}
    counted.update(weights)
    return sum(weights.values()), sum(training.values())


def _was_called(model: Model) -> bool:
    return any(each.calls for each in model.family())


def _has_parameters(model: Model) -> bool:
    return any(each.has_parameters for each in model.family())


def _is_stock(model: Model) -> bool:
    module = model.kind.__module__
    return module.startswith(("torch.", "paddle.")) and not origins.is_model_zoo(module)


def _unwrapped(model: Model) -> Model:
    if not (model.name in _WRAPPERS and _is_stock(model) and len(model.members()) == 1):
        return model
    (inner,) = model.members().values()
    inner = _unwrapped(inner)
    inner.first_callers = inner.first_callers or model.first_callers
    # A compiled model's own calls are not seen.
    if not inner.calls:
        inner.calls, inner.rise, inner.kept = model.calls, model.rise, model.kept
    return inner


def _is_container(model: Model) -> bool:
    return _is_stock(model) and model.kind.__name__ in _CONTAINERS


def _weighty(model: Model) -> dict[str, Model]:
    return {name: child for name, child in model.members().items() if _has_parameters(child)}


def _repeated(model: Model) -> Model | None:
    """The layer of which a container holds nothing but copies, as a transformer's list of blocks does."""
    children = list(_weighty(model).values())
    is_uniform = len({child.kind for child in children}) == 1 and not _is_container(children[0])
    return children[0] if _is_container(model) and is_uniform else None


def _is_embedded(model: Model) -> bool:
    owner = next(_owners(model), None)
    return owner is not None and owner.kind.__module__ != model.kind.__module__


def _split(name: str, model: Model) -> Iterator[tuple[str, Model]]:
    children = _weighty(model)
    has_bare_layers = all(_is_stock(child) and not _weighty(child) for child in children.values())
    ran_unseen = model.calls and not any(map(_was_called, children.values()))
    if has_bare_layers or ran_unseen or _repeated(model):
        yield name, model
    elif len(children) == 1 and not model.weights:
        ((attribute, child),) = children.items()
        inner = list(_split(f"{name}.{attribute}", child))
        yield from [(name, model)] if len(inner) == 1 and _is_stock(child) else inner
    else:
        for attribute, child in model.members().items():
            yield from _unpacked(f"{name}.{attribute}", child)
        if model.weights:
            own = copy.copy(model)
            own.children, own.calls = {}, 0
            yield f"{name} itself", own


def _unpacked(name: str, model: Model) -> Iterator[tuple[str, Model]]:
    """A container of different models stands for them."""
    model = _unwrapped(model)
    children = _weighty(model)
    kinds = {child.kind for child in children.values() if not _is_stock(child)}
    if _is_container(model) and len(kinds) == len(children) > 1:
        for attribute, child in children.items():
            yield from _unpacked(f"{name}.{attribute}", child)
    else:
        yield name, model


def _owners(model: Model) -> Iterator[Maker]:
    """The constructors of plain classes that built it, innermost first, without those that a subclass called."""
    makers = model.origin.makers
    for maker, outer in zip(makers, (*makers[1:], None)):
        if maker.kind is not None and maker.is_constructor and not hasattr(maker.kind, "named_parameters"):
            if not (outer and outer.kind and outer.is_constructor and maker.kind in outer.kind.__mro__[1:]):
                yield maker


class _Reach:
    """The targets that would move some of a part."""

    def __init__(self, model: Model) -> None:
        family = list(model.family())
        kinds = {base for kind in {each.kind for each in family} for base in kind.__mro__}
        self.targets = {maker.target for each in family for maker in each.origin.makers}
        self.targets.update(filter(None, map(origins.target_of, kinds)))
        self.size = max(model.size(), 1)


def _candidates(model: Model) -> Iterator[str | None]:
    """The targets that would move all of it, in the order in which people would think of them."""
    yield from (owner.target for owner in _owners(model))
    own = origins.target_of(model.kind) if hasattr(model.kind, "named_parameters") else None
    if not _is_stock(model):
        yield own
    if (layer := _repeated(model)) is not None and (_weighty(layer) or not _is_stock(layer)):
        yield origins.target_of(layer.kind)
    # A function that also runs the model, as `main` does, may do much else.
    running = {maker for each in (*model.lineage(), *model.family()) for maker in each.first_callers}
    yield from (maker.target for maker in model.origin.makers if maker.kind is None and maker not in running)
    if not _is_container(model):
        yield own
    yield from (maker.target for maker in model.origin.makers)
    if model.calls and (model.parent is None or not model.origin.makers):
        yield own


def _with_target(part: Part, reaches: dict[Model, _Reach], copies: dict[Model, int]) -> Part:
    def moved_along(target: str) -> int:
        return sum(each.size for model, each in reaches.items() if model is not part.model and target in each.targets)

    target = min(filter(None, _candidates(part.model)), key=moved_along, default=None)
    if target is None:
        return part
    is_shared = moved_along(target) > 0
    # An owner's name means more to its user than that of the model inside.
    if not is_shared and copies.get(part.model) == 1 and target in (each.target for each in _owners(part.model)):
        part = part._replace(name=target.rpartition(".")[2])
    return part._replace(target=target, target_is_shared=is_shared)


def _told_apart(parts: list[Part]) -> list[Part]:
    names = [part.name for part in parts]
    places = [part.model.origin.place for part in parts]
    return [
        part._replace(name=f"{part.name} (line {place.caller_line or place.line})")
        if names.count(part.name) > 1 and place.line
        else part
        for part, place in zip(parts, places)
    ]
