"""CUDA kernels for the factories, which catch what no wrapper sees: old aliases, `torch.ops`, TorchScript, C++."""

from __future__ import annotations

from typing import Any

import torch

from ....patching.patches import Patches
from ...common.stubs import nothing
from .. import compat
from ..core import devices, tracking
from ..core.dispatch import Kernels, operator, registered_for
from . import factories


def install_hidden(patches: Patches) -> None:
    # Tensors that are already on the GPU need the real kernels for their results.
    if compat.has_context():
        return
    # torch calls this on its way to any CUDA kernel. There is no driver to start.
    patches.wrap(torch.cuda, "_lazy_init", nothing)
    table = {}
    for name in registered_for("BackendSelect"):
        op = operator(name)
        if any(parameter.name == "device" and parameter.kwarg_only for parameter in op._schema.arguments):
            table[op] = _kernel(op, f"torch.{name.partition('.')[0]}")
    Kernels(patches).override(table, "CUDA")


def _kernel(op: Any, api: str) -> Any:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        name = devices.gpu_name(kwargs.get("device")) or "cuda"
        return tracking.untracked(factories.allocate, api, name, op, args, kwargs)

    return kernel
