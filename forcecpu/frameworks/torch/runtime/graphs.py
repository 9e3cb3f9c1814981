"""CUDA graphs: capture records the operators, and replay runs them again on the same memory."""

from __future__ import annotations

from typing import Any

import torch

from ....accounting import errors
from ....patching.patches import Patches
from ...common import trees
from ...common.stubs import constant, nothing
from .. import compat
from ..core import placement
from ..core.state import state
from ..core.stubs import device_stubs
from ..core.triggers import request


class _Recorder(compat.dispatch_mode()):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Any, Any, Any, list[tuple[int, Any]]]] = []
        # A GPU runs nothing during capture, so what the operators overwrite is put back afterwards.
        self.overwritten: list[tuple[Any, Any]] = []
        self.written: set[int] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = {_address(tensor) for tensor in _tensors((args, kwargs))}
        if operator is torch.ops.aten._local_scalar_dense.default and inputs & self.written:
            hint = "A graph cannot read a value back while it is captured, on a GPU either."
            raise errors.unsupported("Tensor.item() inside a CUDA graph", hint)
        targets = _written_by(operator, args, kwargs)
        if torch.Tag.inplace_view in operator.tags or (targets and self._stays_on_host(targets, inputs)):
            return operator(*args, **kwargs)
        self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in targets]
        # Aliases, because the program may reshape the tensors themselves later.
        frozen = trees.convert((args, kwargs), lambda item: item.detach() if isinstance(item, torch.Tensor) else item)
        result = operator(*args, **kwargs)
        outputs = [(n, tensor.detach()) for n, tensor in enumerate(_tensors(result)) if _address(tensor) not in inputs]
        if outputs or targets:
            self.steps.append((operator, frozen[0], frozen[1], outputs))
            self.written.update(map(_address, [*targets, *(tensor for _, tensor in outputs)]))
        return result

    def _stays_on_host(self, targets: list[Any], inputs: set[int]) -> bool:
        return all(placement.of(tensor) is False for tensor in targets) and not inputs & self.written


class CUDAGraph:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        request("device", "torch.cuda.CUDAGraph", "cuda")
        self._recorder: _Recorder | None = None

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        self._recorder = _Recorder()
        self._recorder.__enter__()
        state.capturing.append(self._recorder)

    def capture_end(self) -> None:
        recorder = state.capturing.pop()
        recorder.__exit__(None, None, None)
        with torch.inference_mode():
            while recorder.overwritten:
                tensor, before = recorder.overwritten.pop()
                tensor.copy_(before)

    def replay(self) -> None:
        if self._recorder is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, outputs in self._recorder.steps:
                results = _tensors(operator(*args, **kwargs))
                for position, output in outputs:
                    output.copy_(results[position])

    def reset(self) -> None:
        self._recorder = None

    def pool(self) -> tuple[int, int]:
        return 0, 0

    def __enter__(self) -> None:
        self.capture_begin()

    def __exit__(self, *error: object) -> None:
        self.capture_end()

    instantiate = enable_debug_mode = register_generator_state = nothing

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(("raw_", "debug_", "get_graph_")):
            raise AttributeError(name)
        raise errors.unsupported(f"torch.cuda.CUDAGraph.{name}", "No CUDA graph exists; only replay() is served.")


class graph:
    def __init__(self, cuda_graph: CUDAGraph, *args: Any, **kwargs: Any) -> None:
        self.cuda_graph = cuda_graph

    def __enter__(self) -> None:
        self.cuda_graph.capture_begin()

    def __exit__(self, *error: object) -> None:
        self.cuda_graph.capture_end()


def install(patches: Patches) -> None:
    for stubs in device_stubs(patches):
        stubs.silently(is_current_stream_capturing=lambda: bool(state.capturing))
        stubs.requests(
            graph_pool_handle=constant((0, 0)),
            # Graphing changes a callable's speed, not its results.
            make_graphed_callables=lambda callables, *args, **kwargs: callables,
        )
        stubs.unsupported("No CUDA graph exists to export.", "export_dot", "export_graph_data")


def _tensors(value: Any) -> list[Any]:
    return list(trees.find(torch.Tensor, [value]))


def _address(tensor: Any) -> int:
    storage = placement.storage_of(tensor)
    return id(tensor) if storage is None else storage._cdata


def _written_by(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    parameters = operator._schema.arguments
    given = {**dict(zip((parameter.name for parameter in parameters), args)), **kwargs}
    names = [parameter.name for parameter in parameters if parameter.alias_info and parameter.alias_info.is_write]
    # Batch norm updates its statistics without saying so in its schema.
    if given.get("training") and "backward" not in operator._schema.name:
        names += ["running_mean", "running_var"]
    return _tensors([given.get(name) for name in names])
