"""Notices a definition in a module that is still running, such as the script, where an import hook comes too late."""

from __future__ import annotations

import builtins
import os
import sys
from typing import Any, Callable, Dict

from ..patching.patches import Patches

Callback = Callable[[Dict[str, Any]], None]


class Definitions:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        # By the name that is to be defined, then by the name of its module.
        self._watched: dict[str, dict[str, list[Callback]]] = {}

    def watch(self, module: str, name: str, callback: Callback) -> None:
        """Calls `callback(namespace)` as soon as `module` has bound `name`, after any decorators."""
        if not self._watched:
            self._patches.wrap(builtins, "__build_class__", self._build_class, rebind=False, stacks=True)
            self._patches.on_undo(self._watched.clear)
            self._patches.on_import("runpy", lambda runpy: self._patches.around(runpy, "_run_code", self._running))
        self._watched.setdefault(name, {}).setdefault(module, []).append(callback)

        def watch_script(main: Any) -> None:
            namespace = vars(main)
            if module not in _names_of(namespace):
                return
            if name not in namespace or isinstance(namespace[name], _Tripwire):
                self._lay(namespace, name)
            else:
                callback(namespace)

        # A function's definition passes through no hook, so its tripwire has to lie there from the start.
        self._patches.on_import("__main__", watch_script)

    def _running(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """A launcher such as a debugger runs the script in a namespace of its own."""

        def run_code(code: Any, namespace: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
            script = {"__name__": args[1] if len(args) > 1 else kwargs.get("mod_name"), "__file__": code.co_filename}
            for name in code.co_names:
                if name not in namespace and self._callbacks(script, name):
                    self._lay(namespace, name)
            return original(code, namespace, *args, **kwargs)

        return run_code

    def _build_class(self, wrapped: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        cls = wrapped(*args, **kwargs)
        body, name = args[:2]
        if name in self._watched and body.__qualname__ == name and self._callbacks(body.__globals__, name):
            self._lay(body.__globals__, name)
        return cls

    def _callbacks(self, namespace: dict[str, Any], name: str) -> list[Callback]:
        by_module = self._watched.get(name, {})
        modules = _names_of(namespace) if by_module else ()
        return [callback for module in modules for callback in by_module.get(module, ())]

    def _lay(self, namespace: dict[str, Any], name: str) -> None:
        def bound() -> None:
            if name in namespace and not isinstance(namespace[name], _Tripwire):
                for callback in self._callbacks(namespace, name):
                    callback(namespace)

        def remove() -> None:
            if isinstance(namespace.get(name), _Tripwire):
                del namespace[name]

        namespace[name] = _Tripwire(bound)
        self._patches.on_undo(remove)


class _Tripwire:
    """Holds a name's place. Binding the name drops the last reference to it, before the next statement runs."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not finalizing():
            self._action()


def is_running(module: str) -> bool:
    """Whether this is the script, or a module whose import has begun and not ended."""
    is_loading = getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False)
    return is_loading or module in _names_of(getattr(sys.modules.get("__main__"), "__dict__", {}))


def _names_of(namespace: dict[str, Any]) -> set[str]:
    """The names that a user might give this module. The script also goes by its file's."""
    name = str(namespace.get("__name__"))
    if name not in ("__main__", "__mp_main__"):
        return {name}
    path = str(namespace.get("__file__") or "".join(getattr(sys, "argv", [])[:1]))
    parts = os.path.splitext(os.path.abspath(path))[0].split(os.sep)
    return {"__main__", *(".".join(parts[start:]) for start in range(1, len(parts)))}
