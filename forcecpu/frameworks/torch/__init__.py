"""Redirects torch's routes to a device. Tensors "on the GPU" are CPU tensors whose storage carries a mark."""

from __future__ import annotations

from ... import isolation
from ...patching.patches import Patches

_SUBJECTS = (
    "core.first_request",
    "compilers.dynamo",
    "core.placement",
    "tensors.source_scan",
    "tensors.transfers",
    "tensors.conversions",
    "tensors.modules",
    "tensors.legacy",
    "tensors.pinned",
    "tensors.defaults",
    "tensors.factories",
    "tensors.factory_kernels",
    "tensors.device_properties",
    "tensors.device_objects",
    "tensors.checkpoints",
    "runtime.availability",
    "runtime.device_api",
    "runtime.memory",
    "tensors.random",
    "runtime.streams",
    "runtime.graphs",
    "runtime.profiling",
    "operators.optimizers",
    "operators.cudnn",
    "compilers.torchscript",
    "distributed.data_parallel",
    "distributed.groups",
    "runtime.threads",
    "precision",
)


def install(patches: Patches, imported_earlier: bool) -> None:
    """torch starts the driver at first use and not at import, so `imported_earlier` changes nothing here."""
    for subject in _SUBJECTS:
        patches.step(subject, _install_subject, patches, subject)


def _install_subject(patches: Patches, subject: str) -> None:
    isolation.load(f"{__name__}.{subject}").install(patches)
