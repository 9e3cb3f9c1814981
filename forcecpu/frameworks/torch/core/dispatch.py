"""Puts Python kernels into torch's dispatcher, where they see every thread, alias and backward pass."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ....patching.patches import Patches

Kernel = Callable[..., Any]

RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])

_Key = torch._C.DispatchKey
_BACKENDS = torch._C._dispatch_keyset_full_after(_Key.BackendSelect)
_CAN_REDISPATCH = "with_keyset" in inspect.signature(torch.library.Library.impl).parameters
_NUMBERS = frozenset((bool, int, float, complex))

# Tensor.to itself is wrapped for transfers, which a change of dtype has no need of.
cast: Kernel = torch.Tensor.__base__.to


def registered_for(key: str, namespace: str = "aten") -> set[str]:
    """The operators, as "name" or "name.overload", that have a kernel of their own for `key`."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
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
    for name in _all_names():
        if name.partition(".")[0] in wanted and (op := operator(name)) is not None:
            yield op


def has_kernel(op: Any, key: Any) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_composite(op: Any) -> bool:
    """Whether the operator turns into others before autograd sees it."""
    return has_kernel(op, "CompositeImplicitAutograd") and not has_kernel(op, "CPU")


def native(op: Any) -> Kernel:
    """torch's own kernel, as `kernel(keys, *args, **kwargs)`, for an interceptor to pass a call on to."""
    if is_composite(op):
        return lambda keys, /, *args, **kwargs: op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
    if not _CAN_REDISPATCH:
        return functools.partial(_call_by_key, op)
    redispatch = op.redispatch
    return lambda keys, /, *args, **kwargs: redispatch(keys & _BACKENDS, *args, **kwargs)


def native_with_numbers(op: Any) -> Kernel:
    """`native` for operators that get Python numbers in place of tensors, as `x / 2` passes its 2."""
    kernel = native(op)
    places = [place for place, argument in enumerate(op._schema.arguments[:3]) if str(argument.type) == "Tensor"]
    takes_numbers = getattr(torch._C, "_should_allow_numbers_as_tensors", _is_arithmetic)
    direct = takes_numbers(op.overloadpacket.__name__)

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
    """Registrations that last until `patches` is undone."""

    def __init__(self, patches: Patches, namespace: str = "aten") -> None:
        self.patches = patches
        self._library = torch.library.Library(namespace, "IMPL")
        self._intercepted: set[Any] = set()
        patches.on_undo(self._remove)

    def intercept(self, op: Any, kernel: Kernel) -> None:
        """Has `kernel(keys, *args, **kwargs)` take the calls that are on their way to a backend.

        BackendSelect lies beneath autograd, tensor subclasses and tracers, so none of them notices.
        """
        if op in self._intercepted or has_kernel(op, "BackendSelect"):
            return
        self._intercepted.add(op)
        for key in ("AutogradCPU", "BackendSelect") if is_composite(op) else ("BackendSelect",):
            if _CAN_REDISPATCH:
                self._library.impl(op, kernel, key, with_keyset=True)
            else:
                self._library.impl(op, functools.partial(kernel, None), key)

    def supply(self, name: str, kernel: Kernel) -> None:
        """Gives an operator a CPU kernel, if it exists and has none."""
        op = operator(name)
        if op is not None and not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"):
            self._library.impl(op, kernel, "CPU")

    def override(self, kernels: dict[Any, Kernel], key: str) -> None:
        """Registers kernels over any that torch has for `key`."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for op, kernel in kernels.items():
                self._library.impl(op, kernel, key)

    def _remove(self) -> None:
        library = vars(self).pop("_library")
        # Where there is no _destroy, dropping the last reference does it.
        if hasattr(library, "_destroy"):
            library._destroy()


@functools.cache
def _all_names() -> list[str]:
    return sorted(registered_for(""))


def _is_arithmetic(name: str) -> bool:
    return name.rstrip("_") in ("add", "sub", "mul", "div", "floor_divide")


def _tensors_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors_in(value)


def _call_by_key(op: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Redispatches by hand: finds the arguments' backend, then the kernel that serves it."""
    if keys is None:
        keys = torch._C.DispatchKeySet(_Key.CPU)
        for tensor in _tensors_in((*args, *kwargs.values())):
            keys = keys | torch._C._dispatch_keys(tensor)
    return op._op_dk(_serving_key(op, (keys & _BACKENDS).highestPriorityTypeId()), *args, **kwargs)


@functools.cache
def _serving_key(op: Any, backend: Any) -> Any:
    choices = (backend, _Key.CompositeExplicitAutogradNonFunctional, _Key.CompositeExplicitAutograd)
    for key in (*choices, _Key.CompositeImplicitAutograd):
        if has_kernel(op, key):
            return key
    raise NotImplementedError(f"Could not run '{op.name()}' with arguments from the {backend} backend")
