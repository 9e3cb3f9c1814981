"""Lets TorchScript and `torch.compile` see through the patches."""

from __future__ import annotations

import os
from typing import Any

from ....isolation import PACKAGE_FOLDER
from ....patching.patches import Patches
from .. import compat


def install(patches: Patches) -> None:
    # TorchScript knows its built-in functions by identity. The table has to be made while they are the originals.
    builtins = compat.script_builtins()

    tensor_methods: set[object] = set()

    def register(original: object, replacement: object) -> None:
        if getattr(original, "__objclass__", None) is compat.TensorBase and callable(original):
            tensor_methods.update((original, replacement))
        if id(original) in builtins:
            # Holding the replacement keeps its id from being used again while it is in the table.
            patches.on_undo(lambda: builtins.pop(id(replacement), None))
            builtins[id(replacement)] = builtins[id(original)]

    patches.append(patches.observers, register)
    patches.on_import("torch._dynamo", lambda dynamo: _keep_dynamo_out(patches, dynamo))
    # For `torch.Tensor.to(x, ...)`: dynamo lists as tensor methods only those written in C.
    patches.on_import(
        "torch._dynamo.trace_rules",
        lambda rules: patches.wrap(rules, "get_tensor_method", lambda real, *_: real() | tensor_methods, optional=True),
    )


def _keep_dynamo_out(patches: Patches, dynamo: Any) -> None:
    """Our wrappers read frames and write logs, which is nothing to compile."""
    rules = getattr(dynamo, "skipfiles", None) or getattr(dynamo, "trace_rules", None)
    if rules is None or not hasattr(rules, "SKIP_DIRS"):
        return
    patches.on_undo(rules._recompile_re)
    patches.append(rules.SKIP_DIRS, PACKAGE_FOLDER.replace(os.sep, "/") + "/")
    rules._recompile_re()
