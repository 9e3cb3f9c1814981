"""One call of a sub-model: its inputs move to the CPU, and its results and its changes move back."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from threading import get_ident
from typing import Any

from ..accounting import errors, policy
from . import containers
from .backend import Backend, backends
from .containers import DEEPEST, SCALARS, Items
from .twins import twins


class RepeatIsUnsafe(Exception):
    """A repeated call has changed an input, so the call that failed may have changed it too."""


on_built: list[Callable[[Any, str, str | None], object]] = []
"""Each is called with a model that was built or uploaded inside a sub-model, the sub-model's name and its GPU."""


class Scope:
    """`with Scope(name):` gives this thread's requests for the GPU the CPU."""

    thread: int | None = None
    gpu: str | None = None
    """The GPU that the work would have used, if it has shown that."""
    has_uncounted_changes = False
    """Whether the program has reached a tensor's memory by a way that its version does not count."""
    built: weakref.WeakValueDictionary[int, Any] | None = None
    _entered: tuple[tuple[Backend, Any], ...] = ()

    def __init__(self, name: str) -> None:
        self.name, self._outer = name, current()

    def __enter__(self) -> Scope:
        if self._outer is None:
            for backend in backends.all:
                self._entered += ((backend, backend.enter()),)
        self._token, self.thread = policy.sub_model.set(self), get_ident()
        return self

    def __exit__(self, *error: object) -> None:
        self.thread = None
        for backend, token in self._entered:
            backend.leave(token)
        policy.sub_model.reset(self._token)
        if self.built:
            for model in reversed(list(self.built.values())):
                for keep in on_built:
                    keep(model, self.name, self.gpu)

    def join(self, backend: Backend) -> None:
        """Takes in a framework that the sub-model itself has imported."""
        if self._outer is not None:
            self._outer.join(backend)
        else:
            self._entered += ((backend, backend.enter()),)

    def note_built(self, model: Any) -> None:
        if self.built is None:
            self.built = weakref.WeakValueDictionary()
        self.built[id(model)] = model


def current() -> Scope | None:
    """A task or a thread may inherit a scope that has ended, or is another thread's."""
    scope: Scope | None = policy.sub_model.get()
    return scope if scope is not None and scope.thread == get_ident() else None


class Crossing(Scope):
    """The scope of one call. A container that holds a tensor on the GPU is copied, since other threads may read it."""

    is_repeat = False

    def __init__(self, name: str, gpu: str | None = None, outer: Scope | None = None) -> None:
        self.name, self.gpu, self._outer = name, gpu, outer
        # By id: what each value has become on the other side. The value is kept so that its id is not reused.
        self._down: dict[int, tuple[Any, Any]] = {}
        self._up: dict[int, tuple[Any, Any]] = {}
        self._tensors: list[tuple[Backend, Any, Any, int | None]] = []
        self._containers: list[tuple[Any, Any, Items]] = []
        self._pairs: list[tuple[Backend, Any, weakref.ref[Any]]] = []

    def run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if twins.alive:
            twins.update()
        args = [self._lowered(value, 0) for value in args]
        if kwargs:
            kwargs = {name: self._lowered(value, 0) for name, value in kwargs.items()}
        self.__enter__()
        try:
            result = function(*args, **kwargs)
        finally:
            self.__exit__()
            self._pass_on_changes()
        result = self._lifted(result, 0)
        # Once we have let go, a tensor on the CPU is alive only if the sub-model has kept it.
        del args, kwargs, self._tensors, self._containers, self._down, self._up
        for backend, on_gpu, reference in self._pairs:
            if (on_cpu := reference()) is not None:
                twins.add(backend, on_gpu, on_cpu)
        del self._pairs
        return result

    def _lowered(self, value: Any, depth: int) -> Any:
        kind, key, passed = type(value), id(value), value
        if kind in SCALARS:
            return value
        if key in self._down:
            return self._down[key][1]
        if (backend := backends.of_plain.get(kind)) or isinstance(value, backends.tensors):
            if (backend := backend or backends.of_movable(value)) and (gpu := backend.gpu_of(value)):
                passed, self.gpu = backend.lower(value, gpu), gpu
                self._tensors.append((backend, value, passed, backend.version(passed)))
                self._pairs.append((backend, value, weakref.ref(passed)))
        else:
            passed, items = self._converted(value, depth, self._down, self._lowered)
            if items is not None and not isinstance(value, tuple):
                self._containers.append((value, passed, items))
        self._down[key], self._up[id(passed)] = (value, passed), (passed, value)
        return passed

    def _lifted(self, value: Any, depth: int) -> Any:
        kind, key, result = type(value), id(value), value
        if kind in SCALARS:
            return value
        if key in self._up:
            return self._up[key][1]
        if (backend := backends.of_plain.get(kind)) or isinstance(value, backends.tensors):
            # Within `on_cpu()`, results stay where they are.
            backend = None if self._outer else backend or backends.of_movable(value)
            if backend and (gpu := backend.home_of(value, self.gpu)):
                if (result := backend.same_view(value, self._tensors)) is None:
                    result = backend.lift(value, gpu)
                    self._pairs.append((backend, result, weakref.ref(value)))
        else:
            result, _ = self._converted(value, depth, self._up, self._lifted)
        self._up[key] = (value, result)
        return result

    def _converted(
        self, value: Any, depth: int, known: dict[int, tuple[Any, Any]], convert: Callable[[Any, int], Any]
    ) -> tuple[Any, Items | None]:
        before = containers.items_of(value) if depth < DEEPEST else None
        if not before:
            return value, before
        known[id(value)] = (value, value)
        depth += containers.depth_of(value)
        after = [(key, convert(item, depth)) for key, item in before]
        if containers.are_same(before, after) or (copy := containers.rebuilt(value, after)) is value:
            return value, before
        return copy, after

    def _pass_on_changes(self) -> None:
        changed = []
        for backend, on_gpu, on_cpu, version in self._tensors:
            if backend.version(on_cpu) != version or (self.has_uncounted_changes and backend.differ(on_gpu, on_cpu)):
                changed.append((backend, on_gpu, on_cpu))
        if changed:
            self._write_back(changed)
        for value, passed, before in self._containers:
            after = containers.items_of(passed)
            if after is not None and not containers.are_same(before, after):
                containers.refill(value, [(key, self._lifted(item, 1)) for key, item in after])
        if twins.alive:
            twins.update()

    def _write_back(self, changed: list[tuple[Backend, Any, Any]]) -> None:
        for backend, on_gpu, _ in changed if self.is_repeat else ():
            if self.has_uncounted_changes or backend.version(on_gpu) is None:
                raise RepeatIsUnsafe
        for backend, on_gpu, on_cpu in changed:
            backend.write(on_gpu, on_cpu)
        memory = [backend.memory_of(on_gpu) for backend, on_gpu, _, _ in self._tensors]
        shared = {each for backend, on_gpu, _ in changed if memory.count(each := backend.memory_of(on_gpu)) > 1}
        for backend, on_gpu, on_cpu, _ in self._tensors:
            if backend.memory_of(on_gpu) in shared and backend.differ(on_gpu, on_cpu):
                cause = "It changed an input in place that overlaps another, and the two were copied apart."
                raise errors.unsupported(self.name, f"{cause} Pass a clone of one of them.")


def cross(name: str, gpu: str | None, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls `function` on the CPU. `gpu` is where its model would be, if that is known."""
    scope = current()
    if type(scope) is not Crossing:
        return Crossing(name, gpu, scope).run(function, args, kwargs)
    scope.gpu = scope.gpu or gpu
    return function(*args, **kwargs)


def cross_lazily(name: str, gpu: str | None, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """For a generator function, each of whose steps is a call."""
    generator = cross(name, gpu, function, args, kwargs)
    step, sent = generator.send, None
    while True:
        try:
            value = cross(name, gpu, step, (sent,), {})
        except StopIteration as end:
            return cross(name, gpu, lambda result=end.value: result, (), {})
        try:
            step, sent = generator.send, (yield value)
        except BaseException as error:
            step, sent = generator.throw, error
