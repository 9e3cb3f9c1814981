"""A group of patches that are applied together and undone together."""

from __future__ import annotations

import sys

from .. import isolation
from ..accounting import console
from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]

_ABSENT = object()
_MODULE = type(sys)


class Patches:
    """Owners are modules or classes. A name that the owner lacks raises AttributeError unless `optional`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.applied: list[str] = []
        self.problems: list[str] = []
        # Each is told of every later patch, as (original, replacement).
        self.observers: list[Callable[[object, object], None]] = []
        # Emptied by undo(). wrapt tests its truth in C, and skips the wrappers that could not be removed.
        self._live = [True]
        self._undo: list[Callable[[], object]] = []
        self._open_steps = 0
        self._placed: dict[int, object] = {}
        self._to_rebind: dict[int, tuple[object, object]] = {}

    def wrap(self, owner: Any, name: str, wrapper: Wrapper, *, optional: bool = False, rebind: bool = True) -> Any:
        """Routes calls through `wrapper(wrapped, instance, args, kwargs)`. Returns the new attribute, or None."""
        original = self._original(owner, name, optional)
        if original is _ABSENT:
            return None
        proxy = isolation.load("forcecpu.patching.proxy")
        handle = proxy.PatchedFunction(original, wrapper, self._live)
        self._place(owner, name, original, handle, rebind, lambda: proxy.remove(owner, name, handle))
        return handle

    def around(
        self, owner: Any, name: str, make: Callable[[Any], Any], *, optional: bool = False, rebind: bool = True
    ) -> Any:
        """Installs the plain function `make(original)`: faster than `wrap`, and needs no wrapt.

        Another patcher may keep it alive after undo(), so it has to pass calls on when the policy says so.
        """
        original = self._original(owner, name, optional)
        if original is _ABSENT:
            return None
        if hasattr(original, "_self_wrapper") and type(original).__name__ != "PatchedFunction":
            return self._around_proxy(owner, name, make, rebind)
        replacement = make(original)
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            if hasattr(original, attribute):
                setattr(replacement, attribute, getattr(original, attribute))
        if isinstance(owner, type):
            replacement.__module__, replacement.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
        replacement.__wrapped__ = original
        self._place(owner, name, original, replacement, rebind)
        return replacement

    def set(self, owner: Any, name: str, value: object, *, rebind: bool = False) -> None:
        """Assigns an attribute, which need not exist yet."""
        self._place(owner, name, _lookup(owner, name), value, rebind)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def on_import(self, module: str, install: Callable[[Any], None]) -> None:
        """Runs `install(module)` as a step, now if the module is loaded and after each import of it."""

        def installed(loaded: Any) -> None:
            self.step(module, install, loaded)

        self.on_undo(imports.when_imported(module, installed))

    def step(self, subject: str, install: Callable[..., object], *args: Any) -> bool:
        """Runs `install(*args)`. A failure, as on an unknown version, is reported and the other steps go on."""
        self._open_steps += 1
        try:
            install(*args)
        except Exception as error:
            problem = f"could not patch {subject} ({type(error).__name__}: {error})"
            self.problems.append(problem)
            console.error(f"{self.name}: {problem}")
            return False
        finally:
            self._open_steps -= 1
            # Searching every module takes milliseconds, so nested steps share one search.
            if not self._open_steps:
                self.rebind()
        return True

    def rebind(self) -> None:
        """Points every module's other names for the functions patched so far at their replacements."""
        pairs, self._to_rebind = self._to_rebind, {}
        if pairs:
            _swap_globals(pairs)
            self.on_undo(lambda: _swap_globals({id(new): (new, _beneath(new, old)) for old, new in pairs.values()}))

    def undo(self) -> None:
        self._live.clear()
        while self._undo:
            self._undo.pop()()
        self.applied.clear()
        self._placed.clear()

    def _around_proxy(self, owner: Any, name: str, make: Callable[[Any], Any], rebind: bool) -> Any:
        """Another patcher can take its wrapt wrapper out only from beneath a wrapt wrapper."""
        handle: Any = None
        function = make(lambda *args, **kwargs: handle.__wrapped__(*args, **kwargs))

        def call(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            is_method = instance is not None and isinstance(owner, type)
            return function(instance, *args, **kwargs) if is_method else function(*args, **kwargs)

        handle = self.wrap(owner, name, call, rebind=rebind)
        return handle

    def _original(self, owner: Any, name: str, optional: bool) -> Any:
        original = _lookup(owner, name)
        if original is _ABSENT and not optional:
            raise AttributeError(f"{_label(owner)} has no {name}")
        # A reload, or a second name for one class, brings us back to what is already ours.
        return _ABSENT if self._placed.get(id(original)) == (id(owner), name) else original

    def _place(
        self,
        owner: Any,
        name: str,
        original: object,
        replacement: object,
        rebind: bool,
        dig_out: Callable[[], None] | None = None,
    ) -> None:
        inherited = hasattr(owner, "__dict__") and name not in vars(owner)
        setattr(owner, name, replacement)
        self._placed[id(replacement)] = (id(owner), name)
        self.applied.append(f"{_label(owner)}.{name}")
        for observer in self.observers:
            observer(original, replacement)
        if rebind and isinstance(owner, _MODULE) and original is not _ABSENT:
            self._to_rebind[id(original)] = (original, replacement)

        def restore() -> None:
            current = _lookup(owner, name)
            if current is replacement and inherited:
                delattr(owner, name)
            elif current is replacement:
                setattr(owner, name, _beneath(replacement, original))
            elif current is not original and dig_out is not None:
                dig_out()

        self.on_undo(restore)


def _lookup(owner: Any, name: str) -> Any:
    """The attribute as it is stored: a static method or a property is not unwrapped."""
    if isinstance(owner, type):
        for base in owner.__mro__:
            if name in vars(base):
                return vars(base)[name]
    return getattr(owner, name, _ABSENT)


def _beneath(replacement: Any, original: object) -> object:
    """What to put back: another patcher may have taken its own wrapper out from beneath ours."""
    return replacement.__wrapped__ if type(replacement).__name__ == "PatchedFunction" else original


def _label(owner: Any) -> str:
    if isinstance(owner, type):
        return f"{owner.__module__}.{owner.__qualname__}"
    return str(getattr(owner, "__name__", type(owner).__name__))


def _swap_globals(pairs: dict[int, tuple[object, object]]) -> None:
    for name, module in sys.modules.copy().items():
        if not issubclass(type(module), _MODULE) or name.partition(".")[0] == "forcecpu":
            continue
        # Going round the module's own __getattribute__ leaves lazy modules unloaded.
        namespace = _MODULE.__getattribute__(module, "__dict__")
        # Compiled modules are where the originals come from.
        if not str(namespace.get("__file__") or "").endswith((".so", ".pyd")) and "__builtins__" in namespace:
            values = namespace.copy()
            if not pairs.keys().isdisjoint(map(id, values.values())):
                namespace.update({key: pairs[id(value)][1] for key, value in values.items() if id(value) in pairs})
