"""Gradients are computed in C++, out of tracking's sight. They get their tensor's placement on their way to Python."""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

import torch
from torch.autograd import Variable

from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..core import placement, tracking
from ..core.devices import Placement
from ..core.placement import Tensor
from ..core.triggers import first_request
from . import transfers


class _Pass(threading.local):
    root: Placement = False
    """Where the tensors are from which this thread's backward pass set out."""


_pass = _Pass()


class _Engine:
    """Hooks, custom functions and checkpointing run the program's code inside the backward pass."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        run, outer, root = self._real.run_backward, _pass.root, placement.among(args[:1] or [kwargs["tensors"]])
        try:
            _pass.root = root
            # Inside compiled code, tracking stays off.
            gradients = run(*args, **kwargs) if placement.thread.is_compiled else tracking.tracked(run, *args, **kwargs)
        finally:
            _pass.root = outer
        if not gradients:
            return gradients
        inputs = args[4] if len(args) > 4 else kwargs["inputs"]
        # An input may also be an edge of the graph.
        return tuple(
            map(_placed, gradients, (placement.of(each) if isinstance(each, Tensor) else root for each in inputs))
        )


@first_request.defers
def install(patches: Patches) -> None:
    patches.set(Variable, "_execution_engine", _Engine(Variable._execution_engine))
    tracking.add_rule(patches, tracking.as_it_is, Tensor.backward, torch.autograd.backward, torch.autograd.grad)
    tracking.add_rule(patches, _read_gradient, Tensor.grad.__get__, Tensor._grad.__get__)
    tracking.add_rule(patches, _register_hook, Tensor.register_hook)
    patches.wrap(compat.FunctionParent, "apply", _apply)
    patches.around(torch.autograd.function.BackwardCFunction, "apply", _wrap_backward)


def _placed(gradient: Any, where: Placement) -> Any:
    storage = placement.storage_of(gradient)
    if storage is not None and storage._forcecpu_gpu not in (None, where):
        # A transfer's backward passes its gradient on, where a GPU would copy it.
        return transfers.copy_to(gradient, where)
    placement.mark_storage(storage, where)
    return gradient


def _read_gradient(read: Function, args: Any, kwargs: Any) -> Any:
    gradient = read(*args)
    return gradient if gradient is None else placement.mark(gradient, placement.of(args[0]))


def _register_hook(register: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    hook = args[1] if len(args) > 1 else kwargs["hook"]
    # A parameter may move later. Any other tensor may be gone by the time of its gradient.
    owner, where = weakref.ref(args[0]), placement.of(args[0])

    @functools.wraps(hook)
    def with_placement(gradient: Any) -> Any:
        tensor = owner()
        return hook(_placed(gradient, where if tensor is None else placement.of(tensor)))

    return register(args[0], with_placement)


def _apply(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    if torch.is_grad_enabled():
        tracking.untracked(_note_outputs, wrapped.__self__, result if isinstance(result, tuple) else (result,))
    return result


def _note_outputs(function: Any, outputs: tuple[Any, ...]) -> None:
    for output in outputs:
        if isinstance(output, Tensor) and type(output.grad_fn) is function._backward_cls:
            output.grad_fn._forcecpu_outputs = [placement.of(each) for each in outputs]
            return


def _wrap_backward(original: Function) -> Function:
    def apply(context: Any, *gradients: Any) -> Any:
        # A name bound to `apply` before the first request goes round our note of the outputs.
        places = getattr(context, "_forcecpu_outputs", ())
        if len(places) != len(gradients):
            placement.mark_new(gradients, _pass.root)
            return original(context, *gradients)
        return original(context, *map(_placed, gradients, places))

    return apply
