"""Placement through `torch.compile`. A compiled call runs without the mode, and its results are marked after it."""

from __future__ import annotations

import copy
import functools
import types
from typing import Any, FrozenSet

import torch

from ....patching.patches import Patches
from ...common import trees
from ...common.stubs import Function
from ..core import autocast_flags, devices, placement, tracking
from ..core.devices import Placement
from ..core.placement import thread
from ..core.triggers import first_request

Sources = FrozenSet[Any]
"""What decides the placement of a node's value: GPUs, and positions among the graph's inputs."""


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
        values = (*args, *kwargs.values())
        where = first_request.fired and (placement.among(values) or _casting_gpu())
        if where:
            placement.mark_new(values, thread.running or False)
        try:
            thread.is_compiled = True
            result = tracking.run_on(where, compiled, *args, **kwargs)
        finally:
            thread.is_compiled = False
        if where:
            # What was computed between two graphs.
            placement.mark_new((result,), where)
        return result

    # dynamo looks through its own wrappers, which it knows by this.
    if hasattr(compiled, "_torchdynamo_wrapper_id"):
        call._torchdynamo_wrapper_id = id(call)  # type: ignore[attr-defined]
    return call


def _casting_gpu() -> Placement:
    """The function may find its tensors elsewhere than in its arguments, and still has to be cast."""
    return autocast_flags.current().gpu and devices.gpu_named("cuda")


def _compile_graph(wrapped: Any, tracer: Any, args: Any, kwargs: Any) -> Function:
    module = args[0]
    sources = _sources(module)
    everything = frozenset().union(*sources.values())
    outputs = [sources.get(value, frozenset()) for value in trees.find(object, list(module.graph.nodes)[-1].args[0])]
    uploads = [node for node in sources if _is_upload(node)]
    uncompiled = torch.fx.GraphModule(module, copy.deepcopy(module.graph)) if uploads else module
    origins = [sources[node.args[0]] for node in uploads]
    traced = _places(tracer.example_inputs())
    for node, origin in zip(uploads, origins):
        if not _place(origin, traced):
            _copy_argument(module, node)
    # The back end traces our transfers on tensors without marks. Taken for a GPU's, they are copied by downloads alone.
    ambient = first_request.fired and devices.gpu_named("cuda")
    compiled = tracking.run_on(ambient, wrapped, *args, **kwargs)

    def run(*inputs: Any) -> Any:
        if not first_request.fired:
            return compiled(*inputs)
        places = _places(inputs)
        if any(_place(origin, places) is not _place(origin, traced) for origin in origins):
            # Nothing guards placement, so dynamo does not compile again when an upload stops or starts copying.
            return tracking.tracked(uncompiled.forward, *inputs)
        results = tracking.run_on(_place(everything, places), compiled, *inputs)
        for result, each in zip(results or (), outputs):
            placement.mark_new((result,), _place(each, places))
        return results

    return run


def _places(inputs: Any) -> list[Placement]:
    return [isinstance(value, torch.Tensor) and placement.of(value) for value in inputs]


def _place(sources: Sources, places: list[Placement]) -> Placement:
    return next(filter(None, (places[source] if type(source) is int else source for source in sources)), False)


def _is_upload(node: Any) -> bool:
    return node.op == "call_method" and node.target in ("to", "cuda") and bool(devices.gpu_name(_destination(node)))


def _copy_argument(module: Any, node: Any) -> None:
    with module.graph.inserting_before(node):
        clone = module.graph.call_method("clone", node.args[:1])
    clone.meta.update(node.args[0].meta)
    node.update_arg(0, clone)
    module.recompile()


def _destination(node: Any) -> Any:
    method = node.target if node.op == "call_method" else None
    device = node.kwargs.get("device", node.args[1] if method in ("to", "cuda") and node.args[1:] else None)
    return method if method == "cpu" or (method == "cuda" and not devices.gpu_name(device)) else device


def _sources(module: Any) -> dict[Any, Sources]:
    graph, weights = module.graph, placement.among([*module.parameters(), *module.buffers()])
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    sources: dict[Any, Sources] = {node: frozenset([position]) for position, node in enumerate(inputs)}
    so_far: Sources = frozenset([*range(len(inputs)), *filter(None, [weights])])
    for node in graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        device = _destination(node)
        if (name := devices.gpu_name(device)) is not None:
            sources[node] = frozenset([devices.gpu_named(name)])
            so_far |= sources[node]
        elif isinstance(device, str):
            sources[node] = frozenset()
        elif type(device) is devices.Device or node.op == "get_attr":
            # It came from a tensor while it was traced, and which one is not recorded.
            sources[node] = so_far
        else:
            sources[node] = frozenset().union(*map(sources.__getitem__, node.all_input_nodes))
    return sources
