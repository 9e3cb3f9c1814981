"""Keeps PaddlePaddle and PyTorch programs on the CPU. Importing the package switches it on.

PYTEST_DONT_REWRITE: pytest would warn that the package was imported before it.
"""

from __future__ import annotations

import sys

from . import activation, isolation
from .activation import disable, enable, is_enabled
from .kernels import register_kernel
from .rules import add_rule
from .settings import SettingsError

__version__ = "0.1.0"
__all__ = ["Attempt", "GpuAttemptError", "Rule", "SettingsError", "UnsupportedOnCpuError", "add_rule", "add_sink"]
__all__ += ["attempts", "disable", "enable", "is_enabled", "register_kernel", "remove_sink"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .accounting.errors import GpuAttemptError, UnsupportedOnCpuError
    from .accounting.policy import attempts
    from .accounting.record import Attempt
    from .accounting.sinks import add_sink, remove_sink
    from .rules.rule import Rule

_LOADED_ON_USE = {
    **dict.fromkeys(("GpuAttemptError", "UnsupportedOnCpuError"), "accounting.errors"),
    **dict.fromkeys(("add_sink", "remove_sink"), "accounting.sinks"),
    **dict.fromkeys(("load_ipython_extension", "unload_ipython_extension"), "notebook"),
    "Attempt": "accounting.record",
    "attempts": "accounting.policy",
    "Rule": "rules.rule",
}


def __getattr__(name: str) -> object:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(isolation.load(f"{__name__}.{_LOADED_ON_USE[name]}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _imported_on_the_way() -> bool:
    """Whether Python is only passing through here, to an entry point that chooses the settings itself."""
    frame = sys._getframe(2)
    while frame.f_code.co_filename.startswith("<frozen importlib") and frame.f_back is not None:
        if frame.f_locals.get("name") in ("forcecpu.follow", "forcecpu.selective"):
            return True
        frame = frame.f_back
    importer = frame.f_globals.get("__name__")
    return importer in ("runpy", "_forcecpu_gate", "_forcecpu_pytest")


if not _imported_on_the_way():
    try:
        activation.enable_on_import("redirect")
    except SettingsError as error:
        raise SystemExit(f"forcecpu: {error}") from None
