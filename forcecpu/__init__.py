"""Keeps PaddlePaddle and PyTorch programs on the CPU. Importing the package switches it on.

PYTEST_DONT_REWRITE: pytest would warn that the package was imported before it.
"""

from __future__ import annotations

import sys

from . import activation, isolation
from .accounting.errors import GpuAttemptError, UnsupportedOnCpuError
from .accounting.policy import attempts
from .accounting.record import Attempt
from .activation import disable, enable, is_enabled
from .settings import SettingsError

__version__ = "0.1.0"
__all__ = [
    "Attempt",
    "GpuAttemptError",
    "Rule",
    "SettingsError",
    "UnsupportedOnCpuError",
    "add_rule",
    "attempts",
    "disable",
    "enable",
    "is_enabled",
    "register_kernel",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .kernels import register_kernel
    from .libraries import Rule, add_rule

_LOADED_ON_USE = {
    "Rule": "libraries",
    "add_rule": "libraries",
    "register_kernel": "kernels",
    "load_ipython_extension": "notebook",
    "unload_ipython_extension": "notebook",
}


def __getattr__(name: str) -> object:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(isolation.load(f"{__name__}.{_LOADED_ON_USE[name]}"), name)


def _imported_on_the_way() -> bool:
    """Whether Python is only passing through here, to an entry point that chooses the settings itself."""
    frame = sys._getframe(2)
    while frame.f_code.co_filename.startswith("<frozen importlib") and frame.f_back is not None:
        if frame.f_locals.get("name") == "forcecpu.follow":
            return True
        frame = frame.f_back
    importer = frame.f_globals.get("__name__")
    return importer in ("runpy", "_forcecpu_gate", "_forcecpu_pytest")


if not _imported_on_the_way():
    try:
        activation.enable_on_import("redirect")
    except SettingsError as error:
        raise SystemExit(f"forcecpu: {error}") from None
