"""Wraps the operators that are functions. It cannot wait for a request, since a model may keep `torch.relu`."""

from __future__ import annotations

from functools import partial
from types import BuiltinFunctionType
from typing import Any

import torch

from ....patching.patches import Patches
from ....patching.proxy import make
from .. import compat
from . import calls

# Their results are not where their arguments are, or they take no tensors.
_NO_OPERATORS = ("from_numpy", "frombuffer", "_parse_to")
_MODULES = ("torch.fft", "torch.linalg", "torch.special")


def install(patches: Patches) -> None:
    # A group of its own, so that these lie beneath every other patch, as a mode does.
    beneath = Patches(patches.name)
    beneath.problems, beneath.observers = patches.problems, patches.observers
    patches.on_undo(beneath.undo)
    beneath.step("operators", _install, beneath)


def _install(patches: Patches) -> None:
    operators = [name for name in dir(compat.operators) if not name.startswith("__")]
    for name in operators:
        if vars(torch).get(name) is getattr(compat.operators, name):
            _wrap(patches, torch, name)
    for name in set(operators).difference(_NO_OPERATORS):
        original = getattr(compat.operators, name)
        shared = vars(torch).get(name)
        is_shared = getattr(shared, "__wrapped__", None) is original
        patches.set(
            compat.operators_module, name, shared if is_shared else _proxy(compat.operators_module, name, original)
        )
    for table in compat.operator_tables():
        patches.on_undo(partial(table.update, dict(table)))
        table.update({key: getattr(compat.operators_module, value.__name__) for key, value in table.items()})
    _wrap_all(patches, compat.compiled_nn)
    for module in _MODULES:
        patches.on_import(module, partial(_wrap_all, patches))
    for name in ("_jit_get_operation", "_get_operation_overload"):
        patches.wrap(compat.C, name, _get_operation, optional=True)


def _wrap_all(patches: Patches, module: Any) -> None:
    for name, value in list(vars(module).items()):
        if type(value) is BuiltinFunctionType and name != "_add_docstr":
            _wrap(patches, module, name)


def _wrap(patches: Patches, module: Any, name: str) -> None:
    if name not in _NO_OPERATORS:
        original = getattr(module, name)
        patches.wrap(module, name, _wrapper(original.__name__, original))


def _wrapper(name: str, original: Any) -> Any:
    call = calls.caller(name, original)
    return lambda wrapped, instance, args, kwargs: call(args, kwargs)


def _proxy(owner: Any, name: str, original: Any, operator: str = "") -> Any:
    return make(owner, name, original, _wrapper(operator or name, original), False)


def _get_operation(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """`torch.ops` gets its operators here, torchvision's among them. Later versions return their overloads too."""
    found, (namespace, _, name) = wrapped(*args, **kwargs), args[0].partition("::")
    function = found[0] if isinstance(found, tuple) else found
    if function is None or namespace == "profiler":
        return found
    proxy = _proxy(getattr(torch.ops, namespace), name, function, name if namespace == "aten" else args[0])
    return (proxy, *found[1:]) if isinstance(found, tuple) else proxy
