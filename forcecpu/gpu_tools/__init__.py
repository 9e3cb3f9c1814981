"""What surrounds the frameworks: GPU queries, Triton, and libraries that cannot run. This file runs at start-up."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..patching.patches import Patches


def install(patches: Patches) -> None:
    """Runs whenever the GPU is hidden."""
