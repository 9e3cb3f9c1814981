"""Hides the GPU, and hands the enforcement on to child processes.

Drivers and children read the C environment, where our values are pinned. `os.environ` is a copy of
it, and shows the script whatever the script wrote.
"""

from __future__ import annotations

import os
import sys

from .. import isolation
from ..settings import VARIABLES, SettingsError, parse_mode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from ..patching.patches import Patches
    from ..settings import Settings

# "-1" parses as an integer and, unlike "", survives on Windows. Apple's MPS has no such variable.
HIDDEN = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "HIP_VISIBLE_DEVICES": "-1",
    "ROCR_VISIBLE_DEVICES": "-1",
    "XPU_VISIBLE_DEVICES": "-1",  # Kunlunxin, Paddle's "xpu"
    "ZE_AFFINITY_MASK": "9999",  # Intel, torch's "xpu": the mask takes no negative numbers
    "ASCEND_RT_VISIBLE_DEVICES": "-1",
    "MLU_VISIBLE_DEVICES": "-1",
}
# Holds the sitecustomize that reaches Python children in which forcecpu is not installed.
BOOTSTRAP_FOLDER = os.path.join(isolation.PACKAGE_FOLDER, "_startup", "bootstrap")

# The position of `env` among the arguments of each function that starts a program.
_ENV_POSITIONS = {"execve": 2, "posix_spawn": 2, "posix_spawnp": 2, "spawnve": 3}
_POPEN_ENV_POSITION = 11


def for_child(environ: Mapping[Any, Any], settings: Settings) -> dict[str, str]:
    """A copy of `environ` under which a child has these settings."""
    child = {_name(key): os.fsdecode(value) for key, value in environ.items()}
    child = {**settings.as_environment(), **child}
    child[isolation.FOLDERS_VARIABLE] = os.pathsep.join(isolation.dependency_folders())
    if settings.enforcing:
        child.update(HIDDEN)
        # A child may be made stricter or looser, but not let off.
        if not _enforces(child["FORCECPU"]):
            child["FORCECPU"] = settings.mode
    child["PYTHONPATH"] = _with_bootstrap(child.get("PYTHONPATH"))
    return child


def install(patches: Patches, settings: Settings) -> Callable[[Settings], None]:
    """Returns the function that hands other settings on. They must hide the GPU if these do, and only then."""
    live = [True]
    own: dict[str, str | None] = {}
    exported: dict[str, str | None] = dict.fromkeys(VARIABLES)
    exported.update(settings.as_environment())
    exported[isolation.FOLDERS_VARIABLE] = os.pathsep.join(isolation.dependency_folders())
    if settings.enforcing:
        exported.update(HIDDEN)
    for name, value in exported.items():
        own[name] = os.environ.get(name)
        _assign(name, value)
    written_by_script: set[str] = set()
    real_putenv = os.putenv

    def change(new: Settings) -> None:
        nonlocal settings
        settings, kept = new, {name: own[name] for name in VARIABLES}
        for name in VARIABLES:
            _assign(name, new.as_environment().get(name))
        own.update(kept)

    def restore() -> None:
        for name, value in own.items():
            _assign(name, value)
        os.environ["PYTHONPATH"] = search_path = os.environ.get("PYTHONPATH", "")
        if not search_path and not had_search_path:
            del os.environ["PYTHONPATH"]

    def pin(name: str, value: str | None) -> bool:
        """Takes over a write to one of our variables."""
        if not live or (name not in exported and name != "PYTHONPATH"):
            return False
        if name in own:
            own[name] = value
            written_by_script.add(name)
        pinned = for_child({} if value is None else {name: value}, settings).get(name)
        if pinned is not None:
            real_putenv(name, pinned)
        return pinned is not None

    def pinning(original: Callable[..., None]) -> Callable[..., None]:
        def write(name: Any, *value: Any) -> None:
            if not pin(_name(name), os.fsdecode(value[0]) if value else None):
                original(name, *value)

        return write

    def clearing(original: Callable[[], None]) -> Callable[[], None]:
        def clear() -> None:
            if not live:
                return original()
            for name in list(os.environ):
                os.unsetenv(name)

        return clear

    def defaulting(original: Callable[..., str]) -> Callable[..., str]:
        def setdefault(self: object, key: str, value: str) -> str:
            # Our placeholder is not a value that the script has to defer to.
            if live and self is os.environ and key in HIDDEN and key in own and key not in written_by_script:
                inherited = own[key]
                os.environ[key] = value if inherited in (None, HIDDEN[key]) else str(inherited)
            return original(self, key, value)

        return setdefault

    def passing_on(position: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        def make(original: Callable[..., Any]) -> Callable[..., Any]:
            def start(*args: Any, **kwargs: Any) -> Any:
                if live and len(args) > position and hasattr(args[position], "items"):
                    args = (*args[:position], for_child(args[position], settings), *args[position + 1 :])
                elif live and hasattr(kwargs.get("env"), "items"):
                    kwargs["env"] = for_child(kwargs["env"], settings)
                return original(*args, **kwargs)

            return start

        return make

    def patch_popen(subprocess: Any) -> None:
        patches.around(subprocess.Popen, "__init__", passing_on(_POPEN_ENV_POSITION))

    def patch_loop(package: Any) -> None:
        for method in ("subprocess_exec", "subprocess_shell") if hasattr(package, "Loop") else ():
            patches.around(package.Loop, method, passing_on(sys.maxsize))

    had_search_path = "PYTHONPATH" in os.environ
    real_putenv("PYTHONPATH", _with_bootstrap(os.environ.get("PYTHONPATH")))
    patches.on_undo(restore)
    patches.on_undo(live.clear)
    patches.around(os, "putenv", pinning)
    patches.around(os, "unsetenv", pinning)
    # From Python 3.15, `os.environ.clear()` goes round `unsetenv`.
    patches.around(os, "_clearenv", clearing, optional=True)
    patches.around(type(os.environ), "setdefault", defaulting)
    for function, position in _ENV_POSITIONS.items():
        patches.around(os, function, passing_on(position), optional=True)
    patches.on_import("subprocess", patch_popen)
    # These event loops start children through libuv, past `subprocess`. They take `env` by keyword only.
    for package in ("uvloop", "winloop"):
        patches.on_import(package, patch_loop)
    return change


def _name(key: Any) -> str:
    name: str = os.fsdecode(key)
    return name.upper() if os.name == "nt" else name


def _assign(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
        os.unsetenv(name)
    else:
        os.environ[name] = value


def _enforces(mode: str) -> bool:
    try:
        return parse_mode(mode) in ("redirect", "strict")
    except SettingsError:
        return False


def _with_bootstrap(search_path: str | None) -> str:
    folders = search_path.split(os.pathsep) if search_path else []
    return os.pathsep.join([BOOTSTRAP_FOLDER, *(folder for folder in folders if folder != BOOTSTRAP_FOLDER)])
