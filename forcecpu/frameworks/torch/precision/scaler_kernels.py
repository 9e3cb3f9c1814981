"""GradScaler's two operators, for the versions of torch that have them only for CUDA."""

from __future__ import annotations

import torch

from ....patching.patches import Patches
from ....patching.trigger import Trigger
from ...common.stubs import instead
from .. import compat
from ..core.dispatch import Kernel, Kernels

first_scale = Trigger()


@first_scale.defers
def install(patches: Patches) -> None:
    table: dict[str, Kernel] = {
        "_amp_foreach_non_finite_check_and_unscale_": _check_and_unscale,
        "_amp_update_scale_": _update_scale,
        # The same two, before torch 1.8 and 1.9.
        "_amp_non_finite_check_and_unscale_": lambda gradient, *args: _check_and_unscale([gradient], *args),
        "_amp_update_scale": lambda successes, scale, *args: _update_scale(scale.clone(), successes, *args),
    }
    kernels = Kernels(patches) if compat.HAS_MODES else None
    for name in table.keys() & vars(torch).keys():
        if kernels is None:
            patches.redirect(torch, name, instead(table[name]))
        else:
            kernels.supply(name, table[name])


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
