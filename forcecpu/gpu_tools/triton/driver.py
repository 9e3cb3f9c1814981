"""What Triton is told of the virtual GPU, where a program would die for want of a driver."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ...accounting import policy
from ...frameworks.common import host
from ...introspection import frames
from ...patching.patches import Patches
from ...queries import answers
from .. import sites

_API = "triton.runtime.driver.active"


def no_driver() -> RuntimeError:
    """Triton's own error on a machine without a GPU."""
    return RuntimeError("0 active drivers ([]). There should only be one.")


def create(patches: Patches, config: Any) -> Driver:
    entry, site = sites.leaving(["triton"])
    is_frameworks = entry is not None and entry.f_back is not None and frames.owner(entry.f_back) == frames.FRAMEWORK
    is_served = answers.may_pretend() and (answers.always_pretends() or not sites.nearby_handler(site, RuntimeError))
    if is_frameworks or not is_served:
        raise no_driver()
    policy.query("triton", _API, "cuda", "with the virtual GPU")
    patches.on_undo(lambda: _forget(config))
    return Driver()


def _forget(config: Any) -> None:
    for holder in (config, vars(config).get("default", config)):
        vars(holder).update({name: None for name, value in vars(holder).items() if type(value) is Driver})


class Driver:
    utils = SimpleNamespace(
        get_device_properties=lambda index: {
            "multiprocessor_count": host.threads_wanted(),
            # Kernels are never compiled, so this only decides which configurations a program keeps. It is an A100's.
            "max_shared_mem": 166912,
            "max_num_regs": 65536,
            "warpSize": 32,
        }
    )

    def get_current_target(self) -> Any:
        major, minor = host.CAPABILITY
        return sys.modules["triton.backends.compiler"].GPUTarget("cuda", 10 * major + minor, 32)

    def get_device_capability(self, device: int = 0) -> tuple[int, int]:
        return host.CAPABILITY

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int = 0) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return __import__("torch").device("cuda", 0)

    def get_device_interface(self) -> Any:
        return __import__("torch").cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return sys.modules["triton.testing"].do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        return None

    def clear_cache(self, cache: None) -> None:
        return None
