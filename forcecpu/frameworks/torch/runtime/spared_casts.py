"""For `--memory`: the half copies that autocast makes on a GPU, and that inference here does without."""

from __future__ import annotations

from typing import Any

import torch

from ....patching.patches import Patches
from .. import compat
from ..core.dispatch import Kernel
from ..core.placement import thread
from .allocations import Counting
from .holdings import Holding


def count(patches: Patches, mode: Counting) -> None:
    # Only here, because an old torch cannot import it.
    from ..precision import casting

    # As torch's own cache does, it keeps a weight's copy until the outermost region ends.
    cached: dict[int, Holding] = {}

    def counting(kernel: Kernel) -> Kernel:
        def run(*args: Any, **kwargs: Any) -> Any:
            if torch.is_grad_enabled() or not thread.running or not mode.is_alone():
                return kernel(*args, **kwargs)
            gpu, copies = mode.meter.gpu(thread.running.name), []
            for tensor in args[:3]:
                if isinstance(tensor, torch.Tensor) and tensor.dtype is torch.float32 and id(tensor) not in cached:
                    copies.append(Holding(mode.meter, gpu, 2 * tensor.numel()))
                    if _is_cached(tensor):
                        cached[id(tensor)] = copies[-1]
            try:
                mode.leave_thread()
                result = kernel(*args, **kwargs)
            finally:
                mode.enter_thread()
            mode.hold(result, gpu)
            return result

        return run

    def clear(wrapped: Any, *_: Any) -> None:
        cached.clear()
        wrapped()

    patches.around(casting, "_sparing_weights", lambda make: lambda *args: counting(make(*args)), rebind=False)
    patches.wrap(torch, "clear_autocast_cache", clear, rebind=False)


def _is_cached(tensor: Any) -> bool:
    is_weight = tensor.requires_grad and tensor.is_leaf and not tensor._is_view()
    return is_weight and torch.is_autocast_cache_enabled() and not compat.is_inferring()
