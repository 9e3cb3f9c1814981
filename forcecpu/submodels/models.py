"""Keeps a model on the CPU: its weights stay there, and each of its layers gets a border."""

from __future__ import annotations

import copy
import gc
import inspect
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from ..accounting import policy
from ..patching.patches import Patches
from . import border, containers
from .backend import Backend, backends

MARK = "_kept_on_cpu"
"""A kept layer's attribute: its sub-model's name and its GPU. Plain data, so its pickle opens without forcecpu."""

_methods: WeakKeyDictionary[type, list[str]] = WeakKeyDictionary()


class _Border:
    """A kept layer's method. It lies on the instance, so other layers of the class cost and compile as before."""

    def __init__(self, layer: Any, name: str, method: Any) -> None:
        self.__self__, self.__name__, self.__wrapped__ = layer, name, method
        self._cross = border.cross_lazily if inspect.isgeneratorfunction(method) else border.cross

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name, gpu = vars(self.__self__)[MARK]
        return self._cross(name, gpu, self.__wrapped__, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Border:
        return _Border(copy.deepcopy(self.__self__, memo), self.__name__, copy.deepcopy(self.__wrapped__, memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        if type(self.__wrapped__) is MethodType:
            return getattr, (self.__wrapped__.__self__, self.__name__)
        return copy.copy, (self.__wrapped__,)


def is_kept(model: Any) -> bool:
    return MARK in vars(model)


def keep(model: Any, name: str, gpu: str | None = None) -> None:
    """Moves `model` to the CPU for good. `gpu` is the one that it has been asked onto, if it is not there."""
    backend: Backend = backends.of(model)
    layers = backend.layers(model)
    gpu = _move_down(backend, layers) or gpu
    for layer in layers:
        earlier = vars(layer).get(MARK, (name, None))
        vars(layer)[MARK] = (earlier[0], gpu or earlier[1])
        _add_borders(backend, layer)


def keep_owned(owner: Any, name: str, gpu: str | None = None) -> bool:
    """Keeps `owner` if it is a model, and otherwise the models that it holds. Returns whether there were any."""
    kinds = tuple(backend.Model for backend in backends.all)
    held = [owner] if isinstance(owner, kinds) else [owner, *getattr(owner, "__dict__", {}).values()]
    found = [value for value, _ in containers.walk(held, backends.tensors) if isinstance(value, kinds)]
    for model in found:
        keep(model, name, gpu)
    return bool(found)


def public_methods(cls: type, base: type = object) -> list[str]:
    """The names of the methods that `cls` adds to `base`."""
    members = {name: value for each in reversed(cls.__mro__) for name, value in vars(each).items()}
    functions = (name for name, value in members.items() if isinstance(value, FunctionType))
    return [name for name in functions if name[0] != "_" and not hasattr(base, name)]


def _add_borders(backend: Backend, layer: Any) -> None:
    cls, own = type(layer), vars(layer)
    backend.note_kept(backend.weights(layer))
    if cls not in _methods:
        _methods[cls] = ["forward", *public_methods(cls, backend.Model)]
    for name in _methods[cls]:
        method = getattr(layer, name, None)
        if type(method) is _Border:
            if method.__self__ is layer:
                continue
            # The layer is a shallow copy.
            del own[name]
            method = getattr(layer, name)
        if callable(method) and not isinstance(method, backend.Model):
            own[name] = _Border(layer, name, method)


def _move_down(backend: Backend, layers: list[Any]) -> str | None:
    """Returns the GPU that held any of the layers' tensors."""
    tables: list[Any] = [
        table for own in map(vars, layers) for table in (own.get("_parameters", {}), own.get("_buffers", {}), own)
    ]
    on_gpu = [
        (table, name, tensor, gpu)
        for table in tables
        for name, tensor in table.items()
        if isinstance(tensor, backend.Tensor) and (gpu := backend.gpu_of(tensor))
    ]
    shared = _used_elsewhere(backend, layers) if on_gpu else set()
    copies: dict[int, Any] = {}
    for table, name, tensor, gpu in on_gpu:
        if id(tensor) in shared:
            continue
        if isinstance(tensor, backend.Parameter):
            backend.move_down(tensor)
            backend.set_home([tensor], gpu)
        else:
            # The program may hold it too, so it is replaced and not changed.
            table[name] = copies[id(tensor)] = (
                copies[id(tensor)] if id(tensor) in copies else backend.lower(tensor, gpu)
            )
    return on_gpu[0][3] if on_gpu else None


def _used_elsewhere(backend: Backend, layers: Iterable[Any]) -> set[int]:
    """The ids of the weights of layers that stay on the GPU. A weight that is tied to one has to stay there too."""
    inside = set(map(id, layers))
    models = (each for each in gc.get_objects() if issubclass(type(each), backend.Model) and id(each) not in inside)
    return {id(weight) for model in models if not is_kept(model) for weight in backend.weights(model)}


def install(patches: Patches, backend: Backend) -> None:
    backends.add(backend)
    backend.bookkeeping = frozenset(vars(backend.Model()))
    border.on_built[:] = [_keep_built]
    patches.wrap(backend.Model, "__init__", _noting, stacks=True)
    patches.wrap(backend.Model, "__setstate__", partial(_restore, backend), stacks=True)
    patches.wrap(backend.Model, "__getstate__", _without_borders, optional=True, stacks=True)
    patches.wrap(backend.Model, "_apply", _apply, stacks=True)
    if (scope := border.current()) is not None:
        scope.join(backend)


def _keep_built(model: Any, name: str, gpu: str | None) -> None:
    # Parents come after their layers in one order or the other, and one of them keeps the rest.
    if not is_kept(model):
        keep(model, name, gpu)


def _noting(wrapped: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    if (scope := border.current()) is not None:
        scope.note_built(model)
    return wrapped(*args, **kwargs)


def _without_borders(wrapped: Callable[..., Any], layer: Any, args: Any, kwargs: Any) -> Any:
    state = wrapped(*args, **kwargs)
    if not is_kept(layer):
        return state
    plain = {name: value.__wrapped__ if type(value) is _Border else value for name, value in state.items()}
    return {name: value for name, value in plain.items() if not _is_of_class(layer, name, value)}


def _is_of_class(layer: Any, name: str, value: Any) -> bool:
    return isinstance(value, MethodType) and value.__func__ is getattr(type(layer), name, None)


def _restore(backend: Backend, wrapped: Callable[..., Any], layer: Any, args: Any, kwargs: Any) -> None:
    """A copy of a kept layer is kept too."""
    _noting(wrapped, layer, args, kwargs)
    if is_kept(layer):
        _add_borders(backend, layer)
        if gpu := vars(layer)[MARK][1]:
            backend.set_home(backend.weights(layer), gpu)


def _apply(wrapped: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    """Every move of a model, its parent's too, comes through here."""
    if border.current() is not None:
        return _noting(wrapped, model, args, kwargs)
    if not is_kept(model):
        return wrapped(*args, **kwargs)
    name = vars(model)[MARK][0]
    with border.Scope(name) as scope, policy.already_counted():
        result = wrapped(*args, **kwargs)
    keep(model, name, scope.gpu)
    return result
