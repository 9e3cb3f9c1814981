"""Installs each family of kernels at the moment when a program first needs it."""

from __future__ import annotations

import threading
from typing import Any

import torch

from .... import isolation
from ....patching.patches import Patches
from ..core import first_request

REDUCED = frozenset((torch.float16, torch.bfloat16, torch.complex32))


class _Installer:
    def __init__(self, patches: Patches) -> None:
        self.patches = patches
        self.served: set[torch.dtype] = set()
        self._kernels: Any = None
        self.done: set[str] = set()
        self._lock = threading.RLock()

    def once(self, module: str, function: str, *args: Any) -> None:
        """Calls `function(kernels, *args)` in one of our modules, unless that has been done."""

        def install() -> None:
            if self._kernels is None:
                self._kernels = _load("core.dispatch").Kernels(self.patches)
            getattr(_load(module), function)(self._kernels, *args)

        step = f"{module}.{function}"
        if step not in self.done:
            with self._lock:
                if step not in self.done:
                    self.patches.step(f"precision.{step}", install)
                    self.done.add(step)

    def serve(self, dtype: torch.dtype) -> None:
        # An operator belongs to the first to intercept it.
        self.once("precision.float32_compute", "install")
        self.once("precision.missing_kernels", "install_for_half", lambda: notice(torch.complex32))
        if dtype is torch.complex32:
            self.once("precision.missing_kernels", "install_for_all")
        self.served.add(dtype)


_installer: _Installer | None = None


def install(patches: Patches) -> None:
    def start() -> None:
        global _installer
        _installer = installer = _Installer(patches)
        patches.on_undo(_stop)
        installer.once("operators.cuda_only", "install")
        installer.once("operators.unpivoted", "install")
        patches.around(torch._C, "_set_default_dtype", _noticing_argument, rebind=False)
        notice(torch.get_default_dtype())

    first_request.on_first_use(lambda: patches.step("half precision", start))


def notice(dtype: torch.dtype) -> None:
    """The program has a tensor of `dtype` that would be on the GPU."""
    installer = _installer
    if installer is not None and dtype in REDUCED and dtype not in installer.served:
        installer.serve(dtype)


def require(module: str) -> None:
    """Installs the kernels of one of our modules, if the program has begun to use the GPU."""
    if _installer is not None:
        _installer.once(module, "install")


def has(module: str) -> bool:
    return _installer is not None and f"{module}.install" in _installer.done


def _stop() -> None:
    global _installer
    _installer = None


def _load(module: str) -> Any:
    return isolation.load(f"forcecpu.frameworks.torch.{module}")


def _noticing_argument(original: Any) -> Any:
    def set_default_dtype(dtype: torch.dtype) -> None:
        original(dtype)
        notice(dtype)

    return set_default_dtype
