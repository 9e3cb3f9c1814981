"""Triton kernels on the CPU. This file loads with Triton, and the others with the first kernel that is launched.

TRITON_INTERPRET is never set, so `triton.jit` gives what it always does, and `torch.compile` sees no difference.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ... import isolation
from ...accounting import policy
from ...patching.patches import Patches


def install(patches: Patches, module: Any) -> None:
    """Each part is patched as soon as it exists: Triton before 3.3 wants its driver while kernels are defined."""
    if module.__name__.endswith(".jit"):
        patches.around(module.JITFunction, "run", _launching)
    elif module.__name__.endswith(".autotuner"):
        patches.around(module.Autotuner, "_bench", _without_timing)
        patches.around(module.Autotuner, "check_disk_cache", _without_storing, optional=True)
    elif hasattr(module, "_create_driver"):
        _watch_driver(patches, module)


def _is_ours() -> bool:
    """Triton's fork for CPUs compiles kernels itself."""
    return policy.on_cpu() and "cpu" not in getattr(sys.modules.get("triton.backends"), "backends", ())


def _launching(original: Callable[..., Any]) -> Callable[..., Any]:
    def run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_ours():
            return original(kernel, *args, **kwargs)
        # Inside `torch.compile`, the interpreter must not be compiled too.
        uncompiled = getattr(sys.modules.get("torch._dynamo"), "disable", None)
        return (uncompiled(_launch) if uncompiled else _launch)(kernel, args, kwargs)

    return run


def _launch(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with isolation.View():
        from . import launch
    return launch.run(kernel, args, kwargs)


def _without_timing(original: Callable[..., Any]) -> Callable[..., Any]:
    def _bench(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Every configuration gives the same values, and on a tie the first is taken.
        return [0.0] * 3 if _is_ours() else original(tuner, *args, **kwargs)

    return _bench


def _without_storing(original: Callable[..., Any]) -> Callable[..., Any]:
    def check_disk_cache(tuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> Any:
        # A real GPU would later find our choice in the cache.
        return tune() if _is_ours() else original(tuner, key, configs, tune)

    return check_disk_cache


def _watch_driver(patches: Patches, module: Any) -> None:
    def creating(original: Callable[[], Any]) -> Callable[[], Any]:
        def _create_driver() -> Any:
            if not _is_ours():
                return original()
            with isolation.View():
                from . import driver
            return driver.create(patches, module.driver)

        return _create_driver

    create = patches.around(module, "_create_driver", creating, rebind=False)
    # Before Triton 3.5 a proxy holds the function.
    if "_init_fn" in getattr(proxy := vars(module.driver).get("default"), "__dict__", ()):
        patches.set(proxy, "_init_fn", create)
