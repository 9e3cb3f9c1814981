"""TorchScript runs in C++, past every wrapper, so graphs that name the GPU are rewritten before they run."""

from __future__ import annotations

import io
import os
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ....patching.trigger import Trigger
from .. import compat
from ..core import devices, placement, tracking
from ..core.triggers import first_request, request
from ..tensors import modules

_MENTION = re.compile(rf'aten::cuda|"({"|".join(devices.GPU_TYPES)})(:\d+)?"')
# A pickled string of at most 9 characters that is a device with an index: the tag of a storage.
_SAVED_ON_GPU = re.compile(rf"X[\x05-\x09]\0\0\0(({'|'.join(devices.GPU_TYPES)}):\d+)".encode())
_COMPARISONS = ("aten::eq", "aten::ne", "prim::type", "prim::index", "aten::format", "aten::str", "prim::Print")

_graph_takes_device = Trigger()


def install(patches: Patches) -> None:
    # torch 2.16 has taken TorchScript out of its public API.
    if not compat.HAS_TORCHSCRIPT:
        return
    patches.wrap(compat.C, "_jit_script_compile", _compiled_function)
    patches.wrap(compat.script_modules, "create_script_module", _compiled_module)
    patches.wrap(torch.jit, "load", _load)
    first_request.add(patches, _watch_calls)
    _graph_takes_device.add(patches, _watch_devices)


def _watch_calls(patches: Patches) -> None:
    for callable_type in (compat.C.ScriptFunction, compat.C.ScriptMethod):
        patches.wrap(callable_type, "__call__", _call, stacks=True)
    if hasattr(compat.C.Graph, "set_global_print_source_ranges"):
        patches.wrap(compat.tracing, "_check_trace", _check_trace, rebind=False)


def _watch_devices(patches: Patches) -> None:
    for callable_type in (compat.C.ScriptFunction, compat.C.ScriptMethod):
        patches.wrap(callable_type, "__call__", _redirect_arguments, stacks=True)


def _check_trace(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """torch compares two traces with their source lines, which are ours from the first request on."""
    before = compat.C.Graph.global_print_source_ranges
    try:
        compat.C.Graph.set_global_print_source_ranges(False)
        return wrapped(*args, **kwargs)
    finally:
        compat.C.Graph.set_global_print_source_ranges(before)


def _call(wrapped: Any, script: Any, args: Any, kwargs: Any) -> Any:
    """A script is one operator to tracking. A method's arguments include its module's weights."""
    owner = getattr(script, "owner", None)
    return tracking.follow(wrapped, args, kwargs, owner is not None and placement.of(_first_weight(owner)))


def _first_weight(module: Any) -> Any:
    for table in (compat.C.ParameterDict, compat.C.BufferDict):
        for _, tensor in table(module).items():
            if tensor is not None:
                return tensor
    children = (_first_weight(child) for _, child in compat.C.ModuleDict(module).items())
    return next((weight for weight in children if weight is not None), None)


def _redirect_arguments(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    def on_cpu(value: Any) -> Any:
        name = devices.gpu_name(value) if type(value) is devices.Device else None
        return devices.CPU if name is not None and request("device", "torch.jit.script", name) else value

    return wrapped(*map(on_cpu, args), **{key: on_cpu(value) for key, value in kwargs.items()})


def _compiled_function(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    function = wrapped(*args, **kwargs)
    _rewrite(function.graph, "torch.jit.script")
    return function


def _compiled_module(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    module = wrapped(*args, **kwargs)
    _rewrite_module(module, "torch.jit.script", inline=False)
    return module


def _load(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    given = {**dict(zip(("f", "map_location", "_extra_files", "_restore_shapes"), args)), **kwargs}
    if hasattr(given.get("f"), "read"):
        given["f"] = io.BytesIO(given["f"].read())
    saved_on, names_gpu = _inspect_archive(given.get("f"))
    location = given.get("map_location")
    name = saved_on if location is None else devices.gpu_name(location)
    if (on_cpu := policy.on_cpu()) and name is not None:
        first_request.fire()
        given["map_location"] = "cpu"
    with policy.already_counted():
        module = wrapped(**given)
    if name is not None:
        tensors = modules.tensors_of(module)
        if request("allocation", "torch.jit.load", name, sum(placement.size_of(each) or 0 for each in tensors)):
            for tensor in tensors:
                placement.mark(tensor, devices.gpu_named(name))
    if names_gpu or saved_on:
        # The archive's free functions can be reached only by inlining them.
        _rewrite_module(module, "torch.jit.load", inline=on_cpu)
    return module


def _inspect_archive(file: Any) -> tuple[str | None, bool]:
    """The GPU that an archive's tensors were saved on, and whether its code names one."""
    saved_on, names_gpu = None, False
    try:
        with zipfile.ZipFile(file if isinstance(file, io.BytesIO) else os.fspath(file)) as archive:
            for entry in archive.namelist():
                if entry.endswith(("data.pkl", "constants.pkl")) and (tag := _SAVED_ON_GPU.search(archive.read(entry))):
                    saved_on = tag[1].decode()
                elif entry.endswith(".py"):
                    code = archive.read(entry).decode(errors="replace")
                    names_gpu = names_gpu or "torch.cuda(" in code or bool(_MENTION.search(code))
    except (OSError, TypeError, zipfile.BadZipFile):
        # torch says what is wrong with the file.
        pass
    if isinstance(file, io.BytesIO):
        file.seek(0)
    return saved_on, names_gpu


def _rewrite_module(root: Any, api: str, inline: bool) -> None:
    for module in torch.nn.Module.modules(root):
        compiled: Any = getattr(module, "_c", None)
        for name in compiled._method_names() if compiled is not None else ():
            graph = compiled._get_method(name).graph
            if inline:
                compat.inline_graph(graph)
            _rewrite(graph, api)
            _rewrite_attributes(compiled, graph, api)


def _rewrite_attributes(compiled: Any, graph: Any, api: str) -> None:
    """For `self.device = torch.device("cuda")`."""
    for node in graph.findAllNodes("prim::GetAttr"):
        attribute = node.s("name")
        if node.output().type().kind() == "DeviceObjType" and compiled.hasattr(attribute):
            name = devices.gpu_name(compiled.getattr(attribute))
            if name is not None and request("device", api, name):
                compiled.setattr(attribute, devices.CPU)


def _rewrite(graph: Any, api: str) -> None:
    if any("Device" in str(value.type()) for value in graph.inputs()):
        _graph_takes_device.fire()
    if not _MENTION.search(str(graph)):
        return
    for node in list(_nodes(graph)):
        name = _gpu_named_by(node)
        if name is None:
            continue
        # A portable model keeps its GPU code in a branch, which strict mode has no reason to refuse.
        movers = [node] if node.kind() == "aten::cuda" else [use.user for use in _moves(node)]
        certain = any(top in movers for top in graph.nodes())
        if not policy.request("device", "torch", api, name, explicit=certain):
            continue
        if certain:
            first_request.fire()
        _replace(graph, node)


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _gpu_named_by(node: Any) -> str | None:
    if node.kind() == "aten::cuda":
        return "cuda"
    if node.kind() == "aten::device":
        named = node.inputsAt(0).toIValue()
    elif node.kind() == "prim::Constant" and node.output().type().kind() == "DeviceObjType":
        named = node.output().toIValue()
    else:
        return None
    return devices.gpu_name(named) if _moves(node) else None


def _moves(node: Any) -> list[Any]:
    """The uses of a device that put something on it. A comparison with it keeps its truthful answer."""
    return [use for use in node.output().uses() if use.user.kind() not in _COMPARISONS]


def _replace(graph: Any, node: Any) -> None:
    def constant(value: Any) -> Any:
        made = graph.insertConstant(value)
        made.node().moveBefore(node)
        return made

    if node.kind() == "aten::cuda":
        clone = graph.create("aten::clone", [node.inputsAt(0), constant(None)]).insertBefore(node)
        node.output().replaceAllUsesWith(clone.output())
        node.destroy()
        return
    cpu, true = constant(devices.CPU), constant(True)
    for use in _moves(node):
        use.user.replaceInput(use.offset, cpu)
        if use.user.kind() == "aten::to":
            # In every overload, `copy` is the last flag.
            flags = [place for place, value in enumerate(use.user.inputs()) if value.type().kind() == "BoolType"]
            use.user.replaceInput(flags[-1], true)
