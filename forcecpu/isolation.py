"""Imports our own dependencies mid-run, out of reach of the script's files and without taking names from them.

A script's folder may hold a `queue.py`, or an older wrapt. For the length of one of our imports, such a
name leads to our module; before and after, it leads to the script's.
"""

from __future__ import annotations

import _frozen_importlib as importlib_core
import builtins
import os
import sys
from _frozen_importlib_external import PathFinder, spec_from_file_location
from _imp import is_builtin, is_frozen
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FOLDERS_VARIABLE = "_FORCECPU_PATH"
"""Tells a child in another environment where our dependencies are."""
IS_CHILD = FOLDERS_VARIABLE in os.environ
"""Whether this process was started by one in which forcecpu was on."""

# The last two are loguru's, on Windows.
_DEPENDENCIES = ("wrapt", "loguru", "tomli", "colorama", "win32_setctime")
PACKAGE_FOLDER = os.path.dirname(os.path.abspath(__file__))
_HOME = os.path.dirname(PACKAGE_FOLDER)
_STANDARD = os.path.dirname(os.__file__)
_STANDARD_FOLDERS = [_STANDARD, *(path for path in sys.path if os.path.basename(path) in ("lib-dynload", "DLLs"))]
BUNDLE: str = getattr(sys, "_MEIPASS", "")
"""In a program frozen by PyInstaller, the folder of all its modules."""
OWNERS_FILE = os.path.join(PACKAGE_FOLDER, "owners.txt")
"""Our hook writes this into such a program, to tell the user's modules from the others."""
STANDARD_PREFIXES = ("<frozen ",) if BUNDLE else ("<frozen ", _STANDARD + os.sep)
_INHERITED_FOLDERS = os.environ.get(FOLDERS_VARIABLE, "").split(os.pathsep)

# Our modules whose names belong to the script, between loads.
_ours: dict[str, ModuleType] = {}
_views: dict[int, View] = {}


def load(name: str) -> ModuleType:
    """Imports by name. For one module of ours, write the import inside `with View():`, where linters see it."""
    with View():
        __import__(name)
        return sys.modules[name]


def load_copy(name: str, private_name: str) -> ModuleType:
    """Loads the package `name` again as `private_name`, with state of its own."""
    found = _our_spec(name) or PathFinder.find_spec(name)
    if found is None or found.origin is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    spec = spec_from_file_location(
        private_name, found.origin, submodule_search_locations=found.submodule_search_locations
    )
    with View():
        return _execute(spec)


def dependency_folders() -> list[str]:
    """Where our dependencies are installed, which is not in this environment if we came along from a parent."""
    if _INHERITED_FOLDERS[0] == _HOME:
        return _INHERITED_FOLDERS
    site = sys.modules.get("site")
    known = [] if site is None else [site.USER_SITE, *site.getsitepackages()]
    return [_HOME, *(folder for folder in sys.path if folder in known and folder != _HOME)]


def release_shadowed(names: list[str], folders: list[str]) -> None:
    """Gives up those of `names`, imported before the script began, that it has modules for in `folders`."""
    for name in names:
        theirs = None if "." in name else PathFinder.find_spec(name, folders)
        ours = _our_spec(name) if theirs is not None and theirs.has_location else None
        if ours is not None and _differs(theirs, ours):
            _ours.update(_take(name, sys.modules))


class View:
    """While it is open, this thread's imports of standard modules and of our dependencies get the real ones."""

    def __init__(self) -> None:
        self._thread = get_ident()
        self._import: Any = builtins.__import__
        self._seen: set[str] = set()
        self._scripts: dict[str, dict[str, ModuleType]] = {}

    def __enter__(self) -> None:
        if _views.setdefault(self._thread, self) is self:
            builtins.__import__ = self

    def __exit__(self, *error: object) -> None:
        if self._is_open:
            self.close()

    def __call__(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level == 0 and self._is_open and get_ident() == self._thread:
            self._claim(name.partition(".")[0])
        return self._import(name, globals, locals, fromlist, level)

    @property
    def _is_open(self) -> bool:
        return _views.get(self._thread) is self

    def close(self) -> None:
        for name, modules in self._scripts.items():
            _ours.update(_take(name, sys.modules))
            sys.modules.update(modules)
        del _views[self._thread]
        # Threads close their views in any order.
        while isinstance(top := builtins.__import__, View) and not top._is_open:
            builtins.__import__ = top._import

    def _claim(self, name: str) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        spec = _our_spec(name)
        if spec is None:
            return
        loaded = sys.modules.get(name)
        theirs = PathFinder.find_spec(name) if loaded is None else getattr(loaded, "__spec__", spec)
        if _differs(theirs, spec) or (theirs is None and loaded is None):
            self._scripts[name] = _take(name, sys.modules)
            sys.modules.update(_take(name, _ours))
            if name not in sys.modules:
                _execute(spec)


def _our_spec(name: str) -> ModuleSpec | None:
    # No file can shadow what is built in, and setuptools replaces distutils on purpose.
    if is_builtin(name) or is_frozen(name) or name == "distutils":
        return None
    spec = PathFinder.find_spec(name, dependency_folders() if name in _DEPENDENCIES else _STANDARD_FOLDERS)
    return spec if spec is not None and spec.has_location else None


def _differs(theirs: ModuleSpec | None, ours: ModuleSpec) -> bool:
    if theirs is None or theirs.origin == ours.origin:
        return False
    return os.path.realpath(theirs.origin or "") != os.path.realpath(ours.origin or "")


def _take(package: str, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """Removes a module and its submodules from `modules`."""
    return {name: modules.pop(name) for name in list(modules) if name == package or name.startswith(package + ".")}


def _execute(spec: Any) -> ModuleType:
    module = sys.modules[spec.name] = importlib_core.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        _take(spec.name, sys.modules)
        raise
    return module


def _forget_lost_threads() -> None:
    """A child forked during one of our loads would wait for ever to import what the lost thread had begun."""
    lost = {thread: view for thread, view in _views.items() if thread != get_ident()}
    locks = getattr(importlib_core, "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) in lost:
            del locks[name]
            _take(name, sys.modules)
    for view in lost.values():
        view.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lost_threads)
