"""The one import hook: runs callbacks after a module is imported, without ever importing it."""

from __future__ import annotations

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Adapter = Callable[[str, Sequence[str] | None, ModuleSpec | None], ModuleSpec | None]

_callbacks: dict[str, list[Callable[[Any], None]]] = {}
_preparations: dict[str, Callable[[], object]] = {}
_adapters: dict[Adapter, Callable[[str], object]] = {}
_searching: set[tuple[int, str]] = set()


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    """Calls `callback(module)` now if `name` is loaded, and after each later import or reload."""
    _callbacks.setdefault(name, []).append(callback)
    _place_finder()
    if (module := sys.modules.get(name)) is not None:
        callback(module)


def forget(name: str, callback: Callable[[Any], None]) -> None:
    _callbacks[name] = [other for other in _callbacks.get(name, ()) if other is not callback]
    if not _callbacks[name]:
        del _callbacks[name]
    _place_finder()


def before_import(name: str, prepare: Callable[[], object]) -> Callable[[], object]:
    """Calls `prepare()` just before a module watched with `when_imported` is executed. Returns the undo."""
    _preparations[name] = prepare
    return lambda: _preparations.pop(name, None)


def adapt_specs(wanted: Callable[[str], object], adapter: Adapter) -> Callable[[], None]:
    """Has `adapter(name, path, spec)` answer the searches for `wanted` names, found or not. Returns the undo."""
    _adapters[adapter] = wanted
    _place_finder()

    def cancel() -> None:
        _adapters.pop(adapter, None)
        _place_finder()

    return cancel


def _place_finder() -> None:
    # A new list, because an import in progress is iterating over the old one.
    others = [finder for finder in sys.meta_path if finder is not _FINDER]
    wanted: list[Any] = [_FINDER, *others] if _callbacks or _adapters else others
    if wanted != sys.meta_path:
        sys.meta_path = wanted


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        adapters = [adapter for adapter, wanted in _adapters.copy().items() if wanted(name)]
        if name not in _callbacks and not adapters:
            return None
        # Other hooks, such as wrapt's, delegate to the whole of sys.meta_path as we do.
        search = (get_ident(), name)
        if search in _searching:
            return None
        _searching.add(search)
        try:
            spec = self._find_elsewhere(name, path, target)
            for adapter in adapters:
                spec = adapter(name, path, spec)
        finally:
            _searching.discard(search)
        if spec is None:
            return None
        if name in _callbacks and hasattr(spec.loader, "exec_module"):
            spec.loader = _NotifyingLoader(spec)  # type: ignore[assignment]
        elif name in _callbacks and spec.loader is not None:
            spec.loader = _LegacyLoader(spec.loader)  # type: ignore[assignment]
        return spec

    def _find_elsewhere(self, name: str, path: Sequence[str] | None, target: Any) -> ModuleSpec | None:
        for finder in tuple(sys.meta_path):
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    return spec
        return None


class _LegacyLoader:
    """For loaders without `exec_module`, such as zipimport's on Python 3.9."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        if name == "_loader":
            raise AttributeError(name)
        return getattr(self._loader, name)

    def load_module(self, name: str) -> Any:
        module = self._loader.load_module(name)
        notify(name, module)
        return module


class _NotifyingLoader(_LegacyLoader):
    def __init__(self, spec: ModuleSpec) -> None:
        super().__init__(spec.loader)
        self._spec = spec

    def exec_module(self, module: ModuleType) -> None:
        # The module must see its real loader: resource readers test its type.
        self._spec.loader = module.__loader__ = self._loader
        _preparations.get(self._spec.name, lambda: None)()
        self._loader.exec_module(module)
        notify(self._spec.name, module)


def notify(name: str, module: ModuleType) -> None:
    """Runs the callbacks for a module that has just been executed."""
    # A module may have put something else in its place.
    loaded = sys.modules.get(name, module)
    for callback in tuple(_callbacks.get(name, ())):
        callback(loaded)


_FINDER = _Finder()
