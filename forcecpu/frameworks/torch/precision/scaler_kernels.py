"""GradScaler's two operators, for the versions of torch that have them only for CUDA."""

from __future__ import annotations

import torch

from ....patching.patches import Patches
from ....patching.trigger import Trigger
from ..core.dispatch import Kernels

first_scale = Trigger()


@first_scale.defers
def install(patches: Patches) -> None:
    kernels = Kernels(patches)
    kernels.supply("_amp_foreach_non_finite_check_and_unscale_", _check_and_unscale)
    kernels.supply("_amp_update_scale_", _update_scale)


def _check_and_unscale(gradients: list[torch.Tensor], found_inf: torch.Tensor, inverse_scale: torch.Tensor) -> None:
    for gradient in gradients:
        if not gradient.isfinite().all():
            found_inf.fill_(1.0)
        gradient.mul_(inverse_scale.item())


def _update_scale(
    scale: torch.Tensor, successes: torch.Tensor, found_inf: torch.Tensor, growth: float, backoff: float, interval: int
) -> torch.Tensor:
    if found_inf.item():
        scale.mul_(backoff)
        successes.zero_()
    elif successes.add_(1).item() == interval:
        if (scale * growth).isfinite().all():
            scale.mul_(growth)
        successes.zero_()
    return scale
