"""Puts Python kernels into torch's dispatcher, where they see every thread, alias and backward pass."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Callable

import torch

from ....patching.patches import Patches
from ...common import trees
from .. import compat
from .placement import thread
from .state import state
from .tracking import run_on, tracking

Kernel = Callable[..., Any]


_Key = compat.DispatchKey
_BACKENDS = compat.keys_after(_Key.BackendSelect) if compat.HAS_MODES else None
_tensors_in = functools.partial(trees.find, torch.Tensor)
_NUMBERS = frozenset((bool, int, float, complex))

# Tensor.to itself is wrapped for transfers, which a change of dtype has no need of.
cast: Kernel = compat.TensorBase.to


def registered_for(key: str, namespace: str = "aten") -> set[str]:
    """The operators, as "name" or "name.overload", that have a kernel of their own for `key`."""
    names = compat.registrations(key)
    return {name.partition("::")[2] for name in names if name.startswith(f"{namespace}::")}


def operator(name: str, namespace: str = "aten") -> Any:
    """The overload called `name`, or None if this version has none."""
    packet, _, overload = name.partition(".")
    try:
        return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    except (AttributeError, RuntimeError):
        return None


def overloads(families: Iterable[str]) -> Iterator[Any]:
    """Every overload of the named operators, with their in-place forms."""
    wanted = {family + suffix for family in families for suffix in ("", "_")}
    for name in sorted(name for packet in wanted for name in _names_by_packet().get(packet, ())):
        if (op := operator(name)) is not None:
            yield op


def has_kernel(op: Any, key: Any) -> bool:
    return compat.has_kernel(op.name(), key)


def is_composite(op: Any) -> bool:
    """Whether the operator turns into others before autograd sees it."""
    return has_kernel(op, "CompositeImplicitAutograd") and not has_kernel(op, "CPU")


def native(op: Any) -> Kernel:
    """torch's own kernel, as `kernel(keys, *args, **kwargs)`, for an interceptor to pass a call on to."""
    if is_composite(op):
        return lambda keys, /, *args, **kwargs: op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
    if not compat.CAN_REDISPATCH:
        return functools.partial(_call_by_key, op)
    redispatch = getattr(getattr(op, "_handle", None), "redispatch_boxed", op.redispatch)
    return lambda keys, /, *args, **kwargs: redispatch(keys & _BACKENDS, *args, **kwargs)


def native_with_numbers(op: Any) -> Kernel:
    """`native` for operators that get Python numbers in place of tensors, as `x / 2` passes its 2."""
    kernel = native(op)
    places = [place for place, argument in enumerate(op._schema.arguments[:3]) if str(argument.type) == "Tensor"]
    direct = compat.takes_numbers(op.overloadpacket.__name__)

    def call(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        numbers = [place for place in places if place < len(args) and type(args[place]) in _NUMBERS]
        if not numbers:
            return kernel(keys, *args, **kwargs)
        if direct:
            return _call_by_key(op, keys, *args, **kwargs)
        other = next(_tensors_in(args), args[numbers[0]])
        filled = list(args)
        for place in numbers:
            filled[place] = torch.scalar_tensor(args[place], dtype=torch.result_type(other, args[place]), device="cpu")
        return kernel(keys, *filled, **kwargs)

    return call


class Kernels:
    """The registrations of one step, which last until it is undone."""

    def __init__(self, patches: Patches, namespace: str = "aten") -> None:
        self._intercepted: set[Any] = set()
        patches.on_undo(self._remove)
        self._library = torch.library.Library(namespace, "IMPL")

    def intercept(self, op: Any, kernel: Kernel, unless_taken: bool = False) -> None:
        """Has `kernel(keys, *args, **kwargs)` take the calls that are on their way to a backend.

        BackendSelect lies beneath autograd, tensor subclasses and tracers, so none of them notices.
        """
        if op in state.intercepted and not unless_taken:
            raise RuntimeError(f"{op.name()} is intercepted twice")
        if op in state.intercepted or has_kernel(op, "BackendSelect"):
            return
        self._intercepted.add(op)
        state.intercepted.add(op)
        kernel = _untracked(kernel)
        for key in ("AutogradCPU", "BackendSelect") if is_composite(op) else ("BackendSelect",):
            if compat.CAN_REDISPATCH:
                self._library.impl(op, kernel, key, with_keyset=True)
            else:
                self._library.impl(op, functools.partial(kernel, None), key)

    def supply(self, name: str, kernel: Kernel) -> None:
        """Gives an operator a CPU kernel, if it exists and has none."""
        op = operator(name)
        if op is not None and not compat.has_computed_kernel(op.name(), "CPU"):
            self._library.impl(op, _untracked(kernel), "CPU")

    def override(self, kernels: dict[Any, Kernel], key: str) -> None:
        """Registers kernels over any that torch has for `key`."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for op, kernel in kernels.items():
                self._library.impl(op, kernel, key)

    def _remove(self) -> None:
        state.intercepted -= self._intercepted
        compat.destroy(vars(self).pop("_library", None))


def _untracked(kernel: Kernel) -> Kernel:
    """In a backward pass the mode is still on, and would take a kernel's temporaries for the program's."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if thread.running is None and tracking.is_on:
            return run_on(False, kernel, *args, **kwargs)
        return kernel(*args, **kwargs)

    return call


@functools.lru_cache(maxsize=None)
def _names_by_packet() -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in registered_for(""):
        names.setdefault(name.partition(".")[0], []).append(name)
    return names


def _call_by_key(op: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Redispatches by hand: finds the arguments' backend, then the kernel that serves it."""
    if keys is None:
        keys = compat.C.DispatchKeySet(_Key.CPU)
        for tensor in _tensors_in((*args, *kwargs.values())):
            keys = keys | compat.keys_of(tensor)
    return op._op_dk(_serving_key(op, (keys & _BACKENDS).highestPriorityTypeId()), *args, **kwargs)


@functools.lru_cache(maxsize=None)
def _serving_key(op: Any, backend: Any) -> Any:
    choices = (backend, _Key.CompositeExplicitAutogradNonFunctional, _Key.CompositeExplicitAutograd)
    for key in (*choices, _Key.CompositeImplicitAutograd):
        if has_kernel(op, key):
            return key
    raise NotImplementedError(f"Could not run '{op.name()}' with arguments from the {backend} backend")
