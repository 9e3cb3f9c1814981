"""Redirects Paddle's routes to a device."""

from __future__ import annotations

import paddle

from ... import isolation
from ...patching.patches import Patches

# `operators` comes last, because its wrapper has to go round everybody else's.
_SUBJECTS = (
    "tensors.factories",
    "tensors.transfers",
    "compilers.static",
    "tensors.loaders",
    "inference.config",
    "runtime.availability",
    "runtime.streams",
    "runtime.graphs",
    "runtime.flags",
    "precision.amp",
    "operators.attention",
    "operators.fused",
    "distributed.sync_batch_norm",
    "compilers.jit",
    "operators.sparse",
    "operators.class_scores",
    "operators.cpu_kernel_fixes",
    "precision.master_gradients",
    "distributed.groups",
    "distributed.collectives",
    "distributed.half_all_reduce",
    "distributed.launch",
    "core.interception",
)


def install(patches: Patches, imported_earlier: bool) -> None:
    """`imported_earlier`: the framework was loaded before we were, so it may have seen the GPU."""
    patches.step("places", _install, "core.places", patches)
    patches.step("the default place", _install, "core.default_place", patches, imported_earlier)
    for subject in _SUBJECTS:
        patches.step(subject, _install, subject, patches)
    patches.rebind()
    patches.step("paddle.device", _reach_device_functions, patches)


def _install(subject: str, *arguments: object) -> None:
    isolation.load(f"{__name__}.{subject}").install(*arguments)


def _reach_device_functions(patches: Patches) -> None:
    """Paddle 3 puts a copy in the place of paddle.device, whose functions go on using the original's names."""
    original = vars(paddle.device).get("_self")
    if original is not None:
        for name, value in vars(paddle.device).items():
            if callable(value) and vars(original).get(name, value) is not value:
                patches.set(original, name, value)
