"""`--memory` and `torch.compile`. dynamo traces as ever, and its graphs then run one operator at a time."""

from __future__ import annotations

import functools
import types
from typing import Any

import torch

from ....patching.patches import Patches
from .. import compat

Module = torch.nn.Module


def install(patches: Patches) -> None:
    if not compat.CAN_MEASURE_MEMORY:
        return
    # Inductor's buffers would be out of our sight.
    patches.wrap(compat.Inductor, "__call__", lambda wrapped, _, args, kwargs: args[0].forward)
    patches.on_import("torch.export", lambda module: patches.wrap(module, "export", _without_wrapper, stacks=True))
    patches.on_import(
        "torch._dynamo.eval_frame",
        lambda module: patches.wrap(module._TorchDynamoContext, "__call__", _decorate, stacks=True),
    )


def _without_wrapper(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """dynamo cannot trace the wrapper that measures each module, so that stands aside."""
    ours: Any = Module._call_impl
    if not hasattr(ours, "measures"):
        return wrapped(*args, **kwargs)
    try:
        Module._call_impl = ours.__wrapped__
        return wrapped(*args, **kwargs)
    finally:
        Module._call_impl = ours


def _decorate(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    compiled = wrapped(*args, **kwargs)
    if type(compiled) is not types.FunctionType:
        return compiled

    @functools.wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _without_wrapper(compiled, None, args, kwargs)

    # dynamo looks through its own wrappers, which it knows by this.
    if hasattr(compiled, "_torchdynamo_wrapper_id"):
        call._torchdynamo_wrapper_id = id(call)  # type: ignore[attr-defined]
    return call
