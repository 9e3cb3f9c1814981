"""Hides the GPU, and hands the enforcement on to child processes.

Drivers and children read the C environment, where our values are pinned. `os.environ` is a copy of
it, and shows the script what it wrote, or what its user or its parent gave it.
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
# Carries the values that the hiding ones stand in front of. It is never in `os.environ`, which has the values.
GIVEN_VARIABLE = "_FORCECPU_GIVEN"
# People check forcecpu by this one, so it shows the hiding value where nobody has given another.
_CUDA = "CUDA_VISIBLE_DEVICES"
# Holds the sitecustomize that reaches Python children in which forcecpu is not installed.
BOOTSTRAP_FOLDER = os.path.join(isolation.PACKAGE_FOLDER, "_startup", "bootstrap")
_OURS = {*HIDDEN, *VARIABLES, GIVEN_VARIABLE, isolation.FOLDERS_VARIABLE, "PYTHONPATH"}

# The position of `env` among the arguments of each function that starts a program.
_ENV_POSITIONS = {"execve": 2, "posix_spawn": 2, "posix_spawnp": 2, "spawnve": 3}
_POPEN_ENV_POSITION = 11
# Beneath `subprocess`. joblib calls the first itself, and multiprocessing the second.
_LOW_LEVEL = {"_posixsubprocess": ("fork_exec", 5), "_winapi": ("CreateProcess", 6)}


def for_child(environ: Mapping[Any, Any], settings: Settings, placeholder: bool = False) -> dict[str, str]:
    """A copy of `environ` under which a child has these settings. `placeholder`: a "-1" for CUDA is only ours."""
    child = {_name(key): os.fsdecode(value) for key, value in environ.items()}
    child = {**settings.as_environment(), **child}
    child[isolation.FOLDERS_VARIABLE] = os.pathsep.join(isolation.dependency_folders())
    if settings.enforcing:
        given = _given_in(child)
        if placeholder and given.get(_CUDA) == HIDDEN[_CUDA]:
            del given[_CUDA]
        child.update(HIDDEN)
        child[GIVEN_VARIABLE] = _encoded(given)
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
    given = _given_in(os.environ)
    if settings.enforcing:
        exported.update(HIDDEN)
        exported[GIVEN_VARIABLE] = _encoded(given)
    for name, value in exported.items():
        own[name] = os.environ.get(name)
        _assign(name, value)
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
        if name == GIVEN_VARIABLE:
            return True
        if name in own:
            own[name] = value
        if name in HIDDEN:
            given.pop(name, None) if value is None else given.update({name: value})
            real_putenv(GIVEN_VARIABLE, _encoded(given))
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
            if live and self is os.environ and _name(key) == _CUDA and _CUDA in exported and _CUDA not in given:
                os.environ[key] = value
            return original(self, key, value)

        return setdefault

    def protected(env: Any) -> Any:
        if hasattr(env, "items"):
            return for_child(env, settings, placeholder=_CUDA not in given)
        if isinstance(env, (list, tuple)):
            child = protected(dict(os.fsdecode(entry).partition("=")[::2] for entry in env))
            return [os.fsencode(f"{name}={value}") for name, value in child.items()]
        return env

    def passing_on(position: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        def make(original: Callable[..., Any]) -> Callable[..., Any]:
            def start(*args: Any, **kwargs: Any) -> Any:
                if live and len(args) > position:
                    args = (*args[:position], protected(args[position]), *args[position + 1 :])
                elif live and "env" in kwargs:
                    kwargs["env"] = protected(kwargs["env"])
                return original(*args, **kwargs)

            return start

        return make

    def patch_popen(subprocess: Any) -> None:
        patches.around(subprocess.Popen, "__init__", passing_on(_POPEN_ENV_POSITION))

    def patch_low_level(module: Any) -> None:
        function, position = _LOW_LEVEL[module.__name__]
        patches.around(module, function, passing_on(position), optional=True, rebind=False)

    def patch_loop(package: Any) -> None:
        for method in ("subprocess_exec", "subprocess_shell") if hasattr(package, "Loop") else ():
            patches.around(package.Loop, method, passing_on(sys.maxsize))

    had_search_path = "PYTHONPATH" in os.environ
    if settings.enforcing:
        _show(given)
    real_putenv("PYTHONPATH", _with_bootstrap(os.environ.get("PYTHONPATH")))
    patches.on_undo(restore)
    patches.on_undo(live.clear)
    # In Python 3.8 the two mappings hold these functions themselves, and on Windows `os` has no `unsetenv`.
    for owner in (os, os.environ, getattr(os, "environb", None)):
        for function in ("putenv", "unsetenv"):
            if hasattr(owner, function):
                patches.around(owner, function, pinning)
    # From Python 3.15, `os.environ.clear()` goes round `unsetenv`.
    patches.around(os, "_clearenv", clearing, optional=True)
    patches.around(type(os.environ), "setdefault", defaulting)
    for function, position in _ENV_POSITIONS.items():
        patches.around(os, function, passing_on(position), optional=True)
    patches.on_import("subprocess", patch_popen)
    patches.on_import("_winapi" if os.name == "nt" else "_posixsubprocess", patch_low_level)
    # These event loops start children through libuv, past `subprocess`. They take `env` by keyword only.
    for package in ("uvloop", "winloop"):
        patches.on_import(package, patch_loop)
    return change


def _given_in(environ: Mapping[str, str]) -> dict[str, str]:
    """What the user or a parent set the hiding variables to. A shell in between may have set or deleted some."""
    given = {name: environ[name] for name in HIDDEN if name in environ}
    if GIVEN_VARIABLE not in environ:
        return given
    entries = (entry.partition("=") for entry in environ[GIVEN_VARIABLE].split(";"))
    behind = {name: value.replace("%3B", ";").replace("%25", "%") for name, _, value in entries}
    values = {name: behind.get(name) if value == HIDDEN[name] else value for name, value in given.items()}
    return {name: value for name, value in values.items() if value is not None}


def _encoded(given: dict[str, str]) -> str:
    # Never empty, which on Windows would delete the variable.
    return ";".join(f"{name}={value.replace('%', '%25').replace(';', '%3B')}" for name, value in given.items()) + ";"


def _show(given: dict[str, str]) -> None:
    """Changes `os.environ` alone. Through `putenv`, a driver in another thread could catch sight of the value."""
    environ: Any = os.environ
    # On every system this holds encoded names and values, unless a program has put a dict in its place.
    stored = getattr(environ, "_data", environ)
    key, encode = getattr(environ, "encodekey", str), getattr(environ, "encodevalue", str)
    for name in (*HIDDEN, GIVEN_VARIABLE):
        if name in given:
            stored[key(name)] = encode(given[name])
        elif name != _CUDA:
            stored.pop(key(name), None)


def _name(key: Any) -> str:
    """Windows ignores the case of a name. Those that are not ours keep theirs, which some children do heed."""
    name: str = os.fsdecode(key)
    return name.upper() if os.name == "nt" and name.upper() in _OURS else name


def _assign(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
        os.unsetenv(name) if hasattr(os, "unsetenv") else os.putenv(name, "")
    else:
        os.environ[name] = value
    if os.name == "nt" and name in HIDDEN:
        # Windows' older C runtime, which MinGW's DLLs use, has a copy of the environment from before Python started.
        isolation.load("ctypes").CDLL("msvcrt")._wputenv(f"{name}={value or ''}")


def _enforces(mode: str) -> bool:
    try:
        return parse_mode(mode) in ("redirect", "strict")
    except SettingsError:
        return False


def _with_bootstrap(search_path: str | None) -> str:
    folders = search_path.split(os.pathsep) if search_path else []
    return os.pathsep.join([BOOTSTRAP_FOLDER, *(folder for folder in folders if folder != BOOTSTRAP_FOLDER)])
