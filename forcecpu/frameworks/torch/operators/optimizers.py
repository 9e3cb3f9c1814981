"""The optimisers' `fused` and `capturable` switches, which change how a step is launched and not its result."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ....patching.patches import Patches
from .. import compat
from ..core.triggers import first_request


@first_request.defers
def install(patches: Patches) -> None:
    # torch.optim deletes its submodules' names.
    base = sys.modules["torch.optim.optimizer"]
    dropped = []
    if not patches.wrap(base, "_get_capturable_supported_devices", _with_cpu, optional=True):
        dropped.append("capturable")
    if "aten::_fused_adam_" not in compat.registrations("CPU"):
        dropped.append("fused")

    def without_switches(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        kept = {key: value for key, value in kwargs.items() if key not in dropped}
        return wrapped(*args, **kept)

    for optimizer in vars(torch.optim).values() if dropped else ():
        if isinstance(optimizer, type) and issubclass(optimizer, torch.optim.Optimizer):
            patches.redirect(optimizer, "__init__", without_switches)


def _with_cpu(wrapped: Any, _: Any, args: Any, kwargs: Any) -> list[str]:
    return [*wrapped(*args, **kwargs), "cpu"]
