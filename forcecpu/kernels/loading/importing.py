"""Serves an extension's import: adapted if it loads, and replaced if it does not and the program cannot do without."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, Callable

from ...accounting import policy
from ...introspection import optional_imports
from ...patching.patches import Patches
from .. import catalogue
from ..catalogue import Family
from . import fallbacks, flags, modules, recognition, swallowed_imports

# A library that was built for another torch or CUDA raises either.
_LOAD_FAILURES = (ImportError, OSError)
_Filler = Callable[[ModuleType, Family], None]
# While an import that failed earlier is repeated: the module and what it is.
_repeated: ContextVar[tuple[str, Family | None]] = ContextVar("forcecpu_repeated", default=("", None))


def find_spec(patches: Patches, name: str, path: Sequence[str] | None, spec: ModuleSpec | None) -> ModuleSpec | None:
    """What to load in place of `spec`, which the other finders have found."""
    if not _is_importing():
        if spec is None:
            _withhold(name, path, fallbacks.requester())
        return spec
    if spec is not None and not _is_bare_folder(spec):
        if hasattr(spec.loader, "exec_module"):
            spec.loader = _AdaptingLoader(patches, spec, path)  # type: ignore[assignment]
        return spec
    # `from package import missing` raises the plain ImportError.
    is_from = any(frame.f_code.co_name == "_handle_fromlist" for frame in _machinery())
    family = _needed_family(patches, name, path, ImportError if is_from else ModuleNotFoundError)
    fill: _Filler = modules.fill
    if family is None and spec is not None and policy.on_cpu():
        family, fill = _family(name, path, fallbacks.requester().f_code), modules.fill_when_needed
    if family is None:
        return spec
    loader: Any = _StandInLoader(patches, family, fill)
    stand_in = ModuleSpec(name, loader, origin="forcecpu stand-in")
    stand_in.submodule_search_locations = None if spec is None else spec.submodule_search_locations
    return stand_in


def adapt_loaded(patches: Patches, name: str) -> None:
    module = sys.modules.get(name)
    if isinstance(module, ModuleType) and not modules.is_stand_in(module):
        patches.step(name, modules.adapt, patches, name, module)


class _StandInLoader:
    def __init__(self, patches: Patches, family: Family, fill: _Filler = modules.fill) -> None:
        self._patches = patches
        self._family = family
        self._fill = fill

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self._patches.on_undo(lambda: _forget(module))
        self._fill(module, self._family)


class _AdaptingLoader:
    def __init__(self, patches: Patches, spec: ModuleSpec, path: Sequence[str] | None) -> None:
        self._patches = patches
        self._spec = spec
        self._path = path
        self._loader: Any = spec.loader
        self._instead: _StandInLoader | None = None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        try:
            return self._loader.create_module(spec)
        except _LOAD_FAILURES as error:
            self._replace_or_raise(error)
        return None

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        if self._instead is None:
            try:
                self._loader.exec_module(module)
            except _LOAD_FAILURES as error:
                self._replace_or_raise(error)
        if self._instead is None:
            adapt_loaded(self._patches, self._spec.name)
        else:
            self._instead.exec_module(module)

    def _replace_or_raise(self, error: Exception) -> None:
        family = _needed_family(self._patches, self._spec.name, self._path, type(error))
        if family is None:
            raise error
        self._instead = _StandInLoader(self._patches, family)


def _needed_family(patches: Patches, name: str, path: Sequence[str] | None, error: type[Exception]) -> Family | None:
    """What to serve for a module that cannot be had, or None if the import has to fail."""
    if not policy.on_cpu():
        return None
    is_part_of_stand_in = modules.is_stand_in(sys.modules.get(name.rpartition(".")[0]))
    if not is_part_of_stand_in and _is_probing_a_submodule():
        _withhold(name, path, fallbacks.requester())
        return None
    if _repeated.get()[0] == name:
        return _repeated.get()[1]
    importer = fallbacks.requester()
    is_postponed = (str(importer.f_globals.get("__name__")).rpartition(".")[2], name) in catalogue.ONLY_POSTPONED
    if is_part_of_stand_in or not fallbacks.is_expected(error):
        return _family(name, path, importer.f_code)
    if is_postponed and (family := _family(name, path, importer.f_code)) is not None:
        if family is not catalogue.DETECTRON2:
            return family
        # Its evaluator has a real fallback, which it takes only if the same import fails there.
        modules.lend(name, family)
        return None
    # A package's stand-in is a tree of modules, which works only from sys.modules.
    stranded = None if name in catalogue.PACKAGES else swallowed_imports.stranded_name(importer, name)
    if stranded is not None and (family := _family(name, path, importer.f_code)) is not None:
        swallowed_imports.bind(patches, importer, stranded, name, family)
    if (found := optional_imports.read(importer)) is not None and (family := _family(name, path, importer.f_code)):
        flags.watch(patches, importer.f_globals, found, partial(_serving, name, family))
    _withhold(name, path, importer)
    return None


@contextlib.contextmanager
def _serving(name: str, family: Family) -> Iterator[None]:
    token = _repeated.set((name, family))
    try:
        yield
    finally:
        _repeated.reset(token)


def _withhold(name: str, path: Sequence[str] | None, asker: FrameType) -> None:
    policy.note_withheld(name, asker, partial(_family, name, path, asker.f_code))


def _family(name: str, path: Sequence[str] | None, importer: CodeType) -> Family | None:
    family = recognition.of_missing(name, path or (), importer)
    return family or (catalogue.UNKNOWN if catalogue.registered_for(name) else None)


def _is_bare_folder(spec: ModuleSpec) -> bool:
    """A folder of sources that has the extension's name imports as an empty namespace package."""
    folders = spec.submodule_search_locations or ()
    scripts = (file.name for folder in folders for file in Path(folder).glob("*.py"))
    return spec.origin is None and bool(folders) and all(script == "setup.py" for script in scripts)


def _is_importing() -> bool:
    """False when the search is only a question, as from importlib.util.find_spec()."""
    search = next((frame for frame in _stack() if frame.f_code.co_name == "_find_spec"), None)
    asker = None if search is None else search.f_back
    return asker is not None and (fallbacks.is_import_machinery(asker) or asker.f_code.co_name == "reload")


def _is_probing_a_submodule() -> bool:
    """find_spec("package.module") imports the package."""
    return any(frame.f_globals.get("__name__") == "importlib.util" for frame in _machinery())


def _machinery() -> list[FrameType]:
    """The frames between here and the import statement."""
    stack = _stack()
    return stack[: stack.index(fallbacks.requester())]


def _stack() -> list[FrameType]:
    stack = [sys._getframe(1)]
    while stack[-1].f_back is not None:
        stack.append(stack[-1].f_back)
    return stack


def _forget(module: ModuleType) -> None:
    parent, _, last = module.__name__.rpartition(".")
    if sys.modules.get(module.__name__) is module:
        del sys.modules[module.__name__]
    if parent in sys.modules and vars(sys.modules[parent]).get(last) is module:
        delattr(sys.modules[parent], last)
