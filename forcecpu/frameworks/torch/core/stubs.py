"""Stand-ins for the functions of `torch.cuda` and its siblings."""

from __future__ import annotations

from typing import Any

import torch

from ....patching.patches import Patches
from ...common import stubs
from . import devices, triggers


class Stubs(stubs.Stubs):
    framework = "torch"

    def __init__(self, patches: Patches, module: Any) -> None:
        kind = f"{module.__name__}.".split(".")[1]
        super().__init__(patches, module, kind if kind in devices.GPU_TYPES else "cuda")

    def ask(self, kind: str, api: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        named = devices.gpu_name(args[0] if args else kwargs.get("device"))
        return triggers.request(kind, api, named or self.device)


def device_stubs(patches: Patches) -> list[Stubs]:
    """One for each module with `torch.cuda`'s interface. Each has only some of its names."""
    return [Stubs(patches, vars(torch)[name]) for name in ("cuda", "accelerator", "xpu", "mps") if name in vars(torch)]
