"""Runs a `Sequential` of torch's own layers as one operator, which spares a small network most of tracking's cost."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from ....patching.patches import Patches
from .. import compat
from ..core import tracking
from ..core.placement import Block, thread
from ..core.triggers import first_request

# These run no code of the program's, and keep nothing that they compute.
_FAMILIES = "activation batchnorm conv dropout flatten instancenorm linear normalization padding pooling".split()
_LAYERS = frozenset(
    kind
    for kind in vars(nn).values()
    if isinstance(kind, type) and kind.__module__.rpartition(".")[2] in _FAMILIES and "Lazy" not in kind.__name__
)


@first_request.defers
def install(patches: Patches) -> None:
    patches.wrap(nn.Sequential, "forward", _forward)


def _forward(wrapped: Any, layers: Any, args: Any, kwargs: Any) -> Any:
    # Memory statistics need every activation.
    if thread.running is not None or not Block.smallest_result or layers is None or compat.has_global_hooks():
        return wrapped(*args, **kwargs)
    for layer in layers._modules.values():
        # A module's `__getattr__` slows every attribute.
        own = layer.__dict__ if type(layer) in _LAYERS else None
        if own is None or own["_forward_hooks"] or own["_forward_pre_hooks"] or "forward" in own:
            return wrapped(*args, **kwargs)
    if len(args) != 1 or type(args[0]) is not torch.Tensor:
        return wrapped(*args, **kwargs)
    return tracking.as_one_operator(wrapped, args[0])
