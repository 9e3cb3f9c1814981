"""Keeps work that was meant for the GPU within the container's CPU quota, which torch does not look at."""

from __future__ import annotations

import os
from typing import Any

import torch

from ....patching.patches import Patches
from ...common import host
from .. import compat
from ..core.triggers import first_request


def install(patches: Patches) -> None:
    chosen_by_program: list[bool] = []

    def note_choice(wrapped: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        wrapped(*args, **kwargs)
        chosen_by_program[:] = [True]

    def limit(patches: Patches) -> None:
        if chosen_by_program or os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS"):
            return
        default, allowed = torch.get_num_threads(), host.allowed_cores()
        if allowed < default:
            patches.on_undo(lambda: chosen_by_program or compat.C.set_num_threads(default))
            compat.C.set_num_threads(allowed)

    patches.wrap(torch, "set_num_threads", note_choice)
    first_request.add(patches, limit)
