"""torch's own reading of the variables that hide the GPU. `os.environ` shows it the user's value, not the driver's."""

from __future__ import annotations

import torch

from ....patching.patches import Patches


def install_hidden(patches: Patches) -> None:
    # With a GPU listed, torch would count and query it through NVML, which ignores the variables.
    for module in (torch.cuda, getattr(torch, "xpu", None)):
        if hasattr(module, "_parse_visible_devices"):
            patches.redirect(module, "_parse_visible_devices", lambda *_: [])
