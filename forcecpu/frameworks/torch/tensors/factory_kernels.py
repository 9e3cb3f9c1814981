"""CUDA kernels for the factories, which catch what no wrapper sees: old aliases, `torch.ops`, TorchScript, C++."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ..core import devices, first_request
from . import factories


def install(patches: Patches) -> None:
    # Tensors that are already on the GPU need the real kernels for their results.
    if not policy.redirecting or getattr(torch.cuda, "_initialized", False):
        return
    patches.wrap(torch.cuda, "_lazy_init", _lazy_init)
    library = torch.library.Library("aten", "IMPL")
    held = [library]

    def unregister() -> None:
        getattr(held.pop(), "_destroy", lambda: None)()

    patches.on_undo(unregister)
    with warnings.catch_warnings():
        # torch warns that the GPU's own kernels are overridden, which is the point.
        warnings.simplefilter("ignore")
        for qualified in torch._C._dispatch_get_registrations_for_dispatch_key("BackendSelect"):
            namespace, _, full_name = qualified.partition("::")
            name, _, overload = full_name.partition(".")
            if namespace == "aten":
                operator = getattr(getattr(torch.ops.aten, name), overload or "default")
                if any(parameter.name == "device" and parameter.kwarg_only for parameter in operator._schema.arguments):
                    library.impl(full_name, _kernel(operator, f"torch.{name}"), "CUDA")


def _lazy_init(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    """torch calls this on its way to any CUDA kernel. There is no driver to start."""


def _kernel(operator: Any, api: str) -> Any:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        first_request.begin()
        return factories.allocate(api, devices.gpu_name(kwargs.get("device")) or "cuda", operator, args, kwargs)

    return kernel
