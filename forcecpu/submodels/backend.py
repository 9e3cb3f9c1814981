"""What the border needs to know about a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..state import State


class Backend(ABC):
    name: str
    Tensor: type
    Parameter: type
    Model: Any
    children: str
    """The attribute that holds a model's layers by name."""
    bookkeeping: frozenset[str]
    """The attributes that every model has."""
    uploads: tuple[str, ...]
    """The methods that may move a model to the GPU."""
    call: str
    """The method through which every call of a model passes."""

    @abstractmethod
    def gpu_of(self, tensor: Any) -> str | None:
        """The GPU that really holds `tensor`."""

    @abstractmethod
    def home_of(self, tensor: Any, visited: str | None) -> str | None:
        """The GPU on which a result would be without us. `visited` is the one that the call is known to have used."""

    @abstractmethod
    def lower(self, tensor: Any, gpu: str) -> Any:
        """A copy on the CPU, through which gradients flow and whose changes `version` counts."""

    @abstractmethod
    def lift(self, tensor: Any, gpu: str) -> Any:
        """A copy on the GPU, through which gradients flow."""

    def same_view(self, result: Any, inputs: Iterable[tuple[Any, ...]]) -> Any:
        """If `result` is a view of an input's copy, that view of the input. Each is (backend, input, copy, version)."""
        return None

    @abstractmethod
    def version(self, tensor: Any) -> int | None:
        """Counts changes in place. None if the framework does not."""

    @abstractmethod
    def write(self, target: Any, source: Any) -> None:
        """Copies values from one side to the other."""

    @abstractmethod
    def digest(self, tensor: Any) -> object:
        """Stands for the tensor's values, wherever they are."""

    def differ(self, on_gpu: Any, on_cpu: Any) -> bool:
        return self.digest(on_gpu) != self.digest(on_cpu)

    @abstractmethod
    def memory_of(self, tensor: Any) -> object:
        """The same for tensors that share memory."""

    @abstractmethod
    def move_down(self, weight: Any) -> None:
        """Moves a parameter to the CPU in place, with its gradient."""

    @abstractmethod
    def set_home(self, weights: Iterable[Any], gpu: str) -> None:
        """Notes that these would be on `gpu`."""

    def note_kept(self, weights: Iterable[Any]) -> None:  # noqa: B027
        """For a framework whose own functions would draw these back to the GPU."""

    @abstractmethod
    def enter(self) -> Any:
        """From now on, this thread's requests for the GPU get the CPU. The result is for `leave`."""

    @abstractmethod
    def leave(self, token: Any) -> None: ...

    @abstractmethod
    def is_out_of_memory(self, error: BaseException) -> bool: ...

    @abstractmethod
    def release_cache(self) -> None: ...

    @abstractmethod
    def records_gradients(self, weights: Iterable[Any]) -> bool: ...

    @abstractmethod
    def save_counters(self) -> Callable[[], object]:
        """Returns a function that puts back what a failed call may have advanced, such as the random state."""

    def layers(self, model: Any) -> list[Any]:
        """`model` and everything beneath it, even while it is being built."""
        found, seen = [model], {id(model)}
        for layer in found:
            for child in children.values() if (children := layer.__dict__.get(self.children)) else ():
                if child is not None and id(child) not in seen:
                    seen.add(id(child))
                    found.append(child)
        return found

    def weights(self, layer: Any) -> Iterator[Any]:
        """A layer's own parameters and buffers."""
        for name in ("_parameters", "_buffers"):
            yield from (each for each in vars(layer).get(name, {}).values() if isinstance(each, self.Tensor))


class _Backends(State):
    """Those of the frameworks that are imported and have a GPU."""

    def __init__(self) -> None:
        self.all: tuple[Backend, ...] = ()
        self.tensors: tuple[type, ...] = ()
        self.of_plain: dict[type, Backend] = {}

    def add(self, backend: Backend) -> None:
        self.all, self.tensors = (*self.all, backend), (*self.tensors, backend.Tensor)
        self.of_plain[backend.Tensor] = backend

    def of_movable(self, value: Any) -> Backend | None:
        """The backend of a tensor that may cross. A parameter's identity matters to its optimiser and its layers."""
        backend: Backend = self.of(value)
        return None if isinstance(value, backend.Parameter) else backend

    def of(self, value: Any) -> Any:
        """The backend of a tensor or a model, or None."""
        for backend in self.all:
            if isinstance(value, (backend.Tensor, backend.Model)):
                return backend
        return None


backends = _Backends()
