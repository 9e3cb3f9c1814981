"""Placement through `torch.compile`. A compiled call runs without the mode, and its results are marked after it."""

from __future__ import annotations

import functools
import types
from typing import Any

import torch

from ....patching.patches import Patches
from ...common import trees
from ...common.stubs import Function
from ..core import autocast_flags, devices, placement, tracking
from ..core.devices import Placement
from ..core.placement import thread
from ..core.triggers import first_request


def install_hidden(patches: Patches) -> None:
    def wrap_calls(module: Any) -> None:
        patches.wrap(module._TorchDynamoContext, "__call__", _decorate)

    def wrap_graphs(module: Any) -> None:
        patches.wrap(module.OutputGraph, "call_user_compiler", _compile_graph)

    patches.on_import("torch._dynamo.eval_frame", wrap_calls)
    patches.on_import("torch._dynamo.output_graph", wrap_graphs)


def _decorate(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    compiled = wrapped(*args, **kwargs)
    if type(compiled) is not types.FunctionType:
        return compiled

    @functools.wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        if thread.is_compiled:
            return compiled(*args, **kwargs)
        where = first_request.fired and (placement.among((*args, *kwargs.values())) or _casting_gpu())
        try:
            thread.is_compiled = True
            return tracking.run_on(where, compiled, *args, **kwargs)
        finally:
            thread.is_compiled = False

    # dynamo looks through its own wrappers, which it knows by this.
    if hasattr(compiled, "_torchdynamo_wrapper_id"):
        call._torchdynamo_wrapper_id = id(call)  # type: ignore[attr-defined]
    return call


def _casting_gpu() -> Placement:
    """The function may find its tensors elsewhere than in its arguments, and still has to be cast."""
    return autocast_flags.current().gpu and devices.gpu_named("cuda")


def _compile_graph(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Function:
    outputs = _sources_of_outputs(args[0].graph)
    compiled = wrapped(*args, **kwargs)

    def run(*inputs: Any) -> Any:
        if not first_request.fired:
            return compiled(*inputs)
        places = [isinstance(value, torch.Tensor) and placement.of(value) for value in inputs]
        results = tracking.run_on(next(filter(None, places), False), compiled, *inputs)
        for result, sources in zip(results or (), outputs):
            found = (places[source] if type(source) is int else source for source in sources)
            placement.mark_new((result,), next(filter(None, found), False))
        return results

    return functools.wraps(compiled)(run) if type(compiled) is types.FunctionType else run


def _sources_of_outputs(graph: Any) -> list[frozenset[Any]]:
    """For each output, what decides its placement: GPUs, and positions of inputs."""
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    sources: dict[Any, frozenset[Any]] = {node: frozenset([position]) for position, node in enumerate(inputs)}
    every_input = frozenset(range(len(inputs)))
    for node in graph.nodes:
        if node.op == "output":
            return [sources.get(value, frozenset()) for value in trees.find(object, node.args[0])]
        if node.op != "placeholder":
            method = node.target if node.op == "call_method" else None
            device = node.kwargs.get("device", node.args[1] if method in ("to", "cuda") and node.args[1:] else None)
            name = devices.gpu_name(device) or ("cuda" if method == "cuda" else None)
            if name is not None:
                sources[node] = frozenset([devices.gpu_named(name)])
            elif method == "cpu" or isinstance(device, str):
                sources[node] = frozenset()
            elif type(device) is devices.Device or node.op == "get_attr":
                # It came from a tensor while it was traced, and which one is not recorded.
                sources[node] = every_input
            else:
                sources[node] = frozenset().union(*map(sources.__getitem__, node.all_input_nodes))
    return []
