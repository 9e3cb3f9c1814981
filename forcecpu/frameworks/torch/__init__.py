"""Redirects torch's routes to a device. Tensors "on the card" are CPU tensors whose storage carries a mark."""

from __future__ import annotations

from ... import isolation
from ...patching.patches import Patches

_SUBJECTS = (
    "usage",
    "compiler",
    "sides",
    "foresight",
    "transfers",
    "conversions",
    "modules",
    "legacy",
    "pinned",
    "defaults",
    "factories",
    "backstop",
    "whereabouts",
    "device_objects",
    "checkpoints",
    "availability",
    "runtime",
    "memory",
    "random",
    "streams",
    "graphs",
    "profiling",
    "optimizers",
    "cudnn",
    "script",
    "parallel",
    "distributed",
    "threads",
    "precision",
)


def install(patches: Patches, imported_earlier: bool) -> None:
    """torch starts the driver at first use and not at import, so `imported_earlier` changes nothing here."""
    for subject in _SUBJECTS:
        patches.step(subject, _install_subject, patches, subject)


def _install_subject(patches: Patches, subject: str) -> None:
    isolation.load(f"{__name__}.{subject}").install(patches)
