"""The events for which patches wait, so that a program which never asks for a GPU does not pay for them."""

from __future__ import annotations

from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ....patching.trigger import Trigger
from ....rules import scope
from .. import compat
from . import devices

REDUCED = frozenset((torch.float16, torch.bfloat16, compat.COMPLEX_HALF))

first_request = Trigger()
"""A request has been redirected. Until then every tensor is a host tensor."""
first_half = Trigger()
first_complex_half = Trigger()
first_autocast = Trigger()
first_large = Trigger()
"""A GPU has held more than LARGE bytes. Until then no sum is long."""
LARGE = 2**16


def request(kind: str, api: str, device: str | None, nbytes: int | None = None) -> bool:
    """`policy.request`, for the requests after which tensors may be on the GPU."""
    on_cpu = policy.request(kind, "torch", api, device, nbytes)
    if on_cpu:
        first_request.fire()
    return on_cpu


def notice(dtype: torch.dtype) -> None:
    """The program has a tensor of `dtype`."""
    if dtype in REDUCED and (not first_half.fired or dtype is compat.COMPLEX_HALF) and policy.on_cpu():
        first_half.fire()
        if dtype is compat.COMPLEX_HALF:
            first_complex_half.fire()


def install(patches: Patches) -> None:
    scope.state.on_moved["torch"] = first_request.fire
    scope.state.stands_for_gpu["torch"] = lambda device: devices.placement_of(device) is not False

    def set_default_dtype(wrapped: Any, _: None, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        notice(torch.get_default_dtype())

    patches.redirect(compat.C, "_set_default_dtype", set_default_dtype, rebind=False)
    notice(torch.get_default_dtype())
