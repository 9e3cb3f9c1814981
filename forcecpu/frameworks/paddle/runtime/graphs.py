"""CUDA graphs: a capture lists the operators, and a replay runs them again into the same tensors."""

from __future__ import annotations

from threading import get_ident
from typing import Any

import paddle

from ....accounting import errors, policy
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..compat import core, ops
from ..core import interception, placement
from ..core.state import state
from ..precision import half

_API = "paddle.device.cuda.graphs.CUDAGraph"


class Recording:
    def __init__(self) -> None:
        self._calls: list[tuple[Function, tuple[Any, ...], dict[str, Any], Any]] = []
        self._overwritten: dict[int, tuple[Any, Any]] = {}
        self._listening_to: int | None = None

    def capture_begin(self) -> None:
        if state.recording is not None:
            raise RuntimeError("Another CUDA graph is being captured.")
        state.recording, self._listening_to = self, get_ident()
        interception.set_filter(interception.CAPTURE, self._record)

    def capture_end(self) -> None:
        state.recording = self._listening_to = None
        interception.set_filter(interception.CAPTURE, None)
        # A GPU runs nothing during a capture.
        for tensor, before in reversed(self._overwritten.values()):
            _overwrite(tensor, before)
        self._overwritten.clear()

    def replay(self) -> None:
        with paddle.no_grad(), policy.already_counted():
            for operator, args, kwargs, result in self._calls:
                fresh = operator(*args, **kwargs)
                for kept, value in zip(placement.tensors_in((result,)), placement.tensors_in((fresh,))):
                    if kept is not value and compat.is_initialized(value) and not kept._is_shared_buffer_with(value):
                        _overwrite(kept, value)

    def reset(self) -> None:
        self._calls.clear()

    def print_to_dot_files(self, dirname: Any, flags: Any = None) -> None:
        raise errors.unsupported(f"{_API}.print_to_dot_files", "There are no CUDA kernels to draw: take the call out.")

    def _record(self, name: str, operator: Function, args: Any, kwargs: Any) -> Any:
        thread = self._listening_to
        if thread != get_ident():
            return operator(*args, **kwargs)
        # What an operator calls in its turn is replayed with it.
        self._listening_to = None
        try:
            if half.writes_in_place(name) or name in half.NORMS or "out" in kwargs:
                for tensor in placement.tensors_in((*args, *kwargs.values())):
                    if id(tensor) not in self._overwritten and compat.is_initialized(tensor):
                        self._overwritten[id(tensor)] = (tensor, tensor.detach().clone())
            result = operator(*args, **kwargs)
        finally:
            self._listening_to = thread
        self._calls.append((operator, args, kwargs, result))
        return result


def _overwrite(tensor: Any, value: Any) -> None:
    with paddle.no_grad():
        ops.assign_out_(value, tensor.detach())


def install(patches: Patches) -> None:
    patches.on_import("paddle.device.cuda.graphs", lambda module: _patch_graphs(patches, module))
    patches.on_import("paddle.device.cuda.cuda_graphed_layer", lambda module: _patch_layer(patches, module))
    patches.wrap(core, "is_cuda_graph_capturing", lambda real, *_: bool(state.recording) or real(), optional=True)
    patches.wrap(compat.eager, "run_backward", _run_backward, optional=compat.ONLY_LEGACY_OPS)


def _patch_graphs(patches: Patches, module: Any) -> None:
    patches.wrap(module.CUDAGraph, "__init__", _constructing)
    for name in ("capture_begin", "capture_end", "replay", "reset", "print_to_dot_files"):
        patches.wrap(module.CUDAGraph, name, _delegating, optional=compat.HAS_FLUID)
    patches.wrap(module, "wrap_cuda_graph", _leaving_unwrapped, optional=True)


def _patch_layer(patches: Patches, module: Any) -> None:
    def forward(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        on_cpu = policy.query("paddle", "paddle.device.cuda.CUDAGraphedLayer", "gpu")
        return (instance.context.layer if on_cpu else wrapped)(*args, **kwargs)

    patches.wrap(module.CUDAGraphedLayer, "forward", forward)


def _constructing(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> None:
    if policy.request("device", "paddle", _API, "gpu"):
        if compat.ONLY_LEGACY_OPS:
            raise errors.unsupported(_API, "Run the code without capturing it, or use Paddle 2.4 or later.")
        instance._graph = Recording()
    else:
        wrapped(*args, **kwargs)


def _delegating(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    graph = instance._graph
    return (getattr(graph, wrapped.__name__) if isinstance(graph, Recording) else wrapped)(*args, **kwargs)


def _leaving_unwrapped(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    if policy.request("device", "paddle", "paddle.device.cuda.graphs.wrap_cuda_graph", "gpu"):
        return args[0] if args else kwargs["function"]
    return wrapped(*args, **kwargs)


def _run_backward(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    if state.recording is not None:
        state.recording.capture_end()
        raise errors.unsupported(f"backward() inside a {_API}", "Run the training step without capturing it.")
    return wrapped(*args, **kwargs)
