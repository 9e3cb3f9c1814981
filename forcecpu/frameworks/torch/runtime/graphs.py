"""CUDA graphs: capture records the operators, and replay runs them again on the same memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from ....accounting import errors
from ....patching.patches import Patches
from ...common import trees
from ...common.stubs import constant, nothing
from .. import compat
from ..core import placement
from ..core.devices import Placement, gpu_named
from ..core.state import state
from ..core.stubs import device_stubs
from ..core.tracking import run_on, untracked
from ..core.triggers import request
from ..tensors.generators import default_for


class _Step(NamedTuple):
    operator: Any
    args: Any
    kwargs: dict[str, Any]
    outputs: list[tuple[int, Any]]
    where: Placement
    # The CPU's LSTM returns its workspace only then.
    needs_grad: bool

    def run(self) -> None:
        with torch.set_grad_enabled(self.needs_grad):
            results = _tensors(run_on(self.where, self.operator, *self.args, **self.kwargs))
        for position, output in self.outputs:
            output.copy_(results[position])


class _Recorder(compat.dispatch_mode()):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        # A GPU runs nothing during capture, so the memory and the generators that the steps change are put back.
        self.undos: list[Callable[[], object]] = []
        self.written: set[int] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = _tensors((args, kwargs))
        where = placement.thread.running or placement.among(tensors)
        # The backward pass runs outside any tracked operator, and its gradients have no marks yet.
        if not where and (placement.thread.running is None or not self.written.isdisjoint(map(_address, tensors))):
            where = gpu_named("cuda")
        return run_on(where, self._record, where, operator, args, kwargs)

    def _record(self, where: Placement, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs = set(map(_address, _tensors((args, kwargs))))
        if operator is torch.ops.aten._local_scalar_dense.default and inputs & self.written:
            hint = "A graph cannot read a value back while it is captured, on a GPU either."
            raise errors.unsupported("Tensor.item() inside a CUDA graph", hint)
        targets = _written_by(operator, args, kwargs)
        if torch.Tag.inplace_view in operator.tags or (targets and not where):
            return operator(*args, **kwargs)
        self.undos += [partial(tensor.detach().copy_, tensor.clone()) for tensor in targets]
        if where and torch.Tag.nondeterministic_seeded in operator.tags:
            generator = next(trees.find(torch.Generator, (args, kwargs)), None) or default_for(where.index)
            self.undos.append(partial(generator.set_state, generator.get_state()))
        is_kernel = where and operator is not torch.ops.aten.copy_.default
        saved_args, saved_kwargs = trees.convert((args, kwargs), self._freeze if is_kernel else _alias)
        result = operator(*args, **kwargs)
        outputs = [(n, tensor.detach()) for n, tensor in enumerate(_tensors(result)) if _address(tensor) not in inputs]
        if outputs or targets:
            self.steps.append(_Step(operator, saved_args, saved_kwargs, outputs, where, torch.is_grad_enabled()))
        if where:
            # Another graph may read these, as that of the backward pass does.
            placement.mark_new([tensor for _, tensor in outputs], where)
            self.written.update(map(_address, [*targets, *(tensor for _, tensor in outputs)]))
        return result

    def _freeze(self, value: Any) -> Any:
        """A kernel takes a host scalar by value."""
        is_scalar = isinstance(value, torch.Tensor) and not value.dim()
        if is_scalar and _address(value) not in self.written and not _is_marked(value):
            return value.clone()
        return _alias(value)

    def finish(self) -> None:
        with torch.inference_mode():
            while self.undos:
                self.undos.pop()()
        # The host's work is done once. An upload looked like it, until its result was marked.
        self.steps = [step for step in self.steps if step.where or any(_is_marked(out) for _, out in step.outputs)]

    def replay(self) -> None:
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for step in self.steps:
                step.run()


class CUDAGraph:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        request("device", "torch.cuda.CUDAGraph", "cuda")
        self._recorder: _Recorder | None = None

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        if not compat.HAS_MODES:
            raise errors.unsupported("Capturing a CUDA graph", "It needs torch 1.13 or later.")
        self._recorder = _Recorder()
        self._recorder.__enter__()
        state.capturing.append(self._recorder)

    def capture_end(self) -> None:
        recorder = state.capturing.pop()
        recorder.__exit__(None, None, None)
        untracked(recorder.finish)

    def replay(self) -> None:
        if self._recorder is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        run_on(gpu_named("cuda"), self._recorder.replay)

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


def _alias(value: Any) -> Any:
    """The program may reshape the tensor itself later."""
    return value.detach() if isinstance(value, torch.Tensor) else value


def _is_marked(tensor: Any) -> bool:
    return bool(run_on(False, placement.of, tensor))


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
