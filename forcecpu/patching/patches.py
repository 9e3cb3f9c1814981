"""A group of patches that are applied in steps and undone together."""

from __future__ import annotations

import os
from _thread import get_ident

from .. import isolation
from . import imports, names
from .names import ABSENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


class _Transaction:
    """What a step and the steps nested in it have changed so far."""

    def __init__(self, patches: Patches, repeats: bool = False) -> None:
        self.patches = patches
        self.repeats = repeats
        self.undo_keys: list[object] = []
        self.to_rebind: dict[int, tuple[object, object]] = {}

    def roll_back(self, keep: int = 0) -> None:
        while len(self.undo_keys) > keep:
            self.patches._undo.pop(self.undo_keys.pop(), tuple)()


# By thread, and not under one lock: a step may import a module whose importer is waiting to run a step.
_open: dict[int, tuple[_Transaction, ...]] = {}


class Patches:
    """Owners are modules or classes. The methods that patch take these options.

    `optional`: a name that the owner lacks is passed over, where it would be an error.
    `stacks`: the patch goes round an earlier one of the same name, where that would be an error.
    `rebind`: other modules' names for a module's function are pointed at the replacement too.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.applied: dict[tuple[int, str], tuple[object, object]] = {}
        self.skipped: list[str] = []
        self.problems: list[str] = []
        # Each is told of every later patch, as (original, replacement).
        self.observers: list[Callable[[object, object], None]] = []
        self._undo: dict[object, Callable[[], object]] = {}
        self._outside_steps = _Transaction(self)

    def wrap(self, owner: Any, name: str, wrapper: Wrapper, on_cpu_only: bool = False, **options: bool) -> Any:
        """Has wrapt send calls through `wrapper(wrapped, instance, args, kwargs)`. Returns the handle, or None."""
        original = self._original(owner, name, **options)
        if original is ABSENT:
            return None
        with isolation.View():
            from . import proxy
        handle = proxy.make(owner, name, original, wrapper, on_cpu_only)
        self.on_undo(lambda: proxy.remove(owner, name, handle))
        self.record(owner, name, original, handle, options.get("rebind", True))
        return proxy.install(owner, name, handle)

    def redirect(self, owner: Any, name: str, wrapper: Wrapper, **options: bool) -> Any:
        """`wrap` for the calls that the policy keeps on the CPU. Any other goes straight to the original."""
        return self.wrap(owner, name, wrapper, True, **options)

    def around(self, owner: Any, name: str, make: Callable[[Any], Any], **options: bool) -> Any:
        """Installs the plain function `make(original)`. For start-up and hot paths, which cannot afford wrapt.

        Another patcher may keep it alive after undo(), so it has to pass calls on when the policy says so.
        """
        original = self._original(owner, name, **options)
        if original is ABSENT:
            return None
        if hasattr(original, "_self_wrapper") and not hasattr(original, "_self_home"):
            return self._around_proxy(owner, name, make, options)
        replacement = make(original)
        replacement.__doc__, replacement.__wrapped__ = original.__doc__, original
        self._assign(owner, name, original, replacement, options.get("rebind", True))
        return replacement

    def set(self, owner: Any, name: str, value: object, rebind: bool = False, stacks: bool = False) -> None:
        """Assigns an attribute, which need not exist yet."""
        original = names.lookup(owner, name)
        if stacks or not self._is_repeat(owner, name, original):
            self._assign(owner, name, original, value, rebind)

    def append(self, items: list[Any], item: object) -> None:
        """Adds to a list of somebody else's."""
        self.on_undo(lambda: items.__setitem__(slice(None), [other for other in items if other is not item]))
        items.append(item)

    def record(self, owner: Any, name: str, original: object, replacement: object, rebind: bool = False) -> None:
        """Enters a patch that is about to be made."""
        key, to_rebind = (id(owner), name), self._transaction().to_rebind
        earlier = self.applied.get(key)
        self.on_undo(lambda: self.applied.update({key: earlier}) if earlier else self.applied.pop(key, None))
        self.applied[key] = (owner, replacement)
        for observer in self.observers:
            observer(original, replacement)
        if rebind and isinstance(owner, type(os)) and original is not ABSENT:
            self.on_undo(lambda: to_rebind.pop(id(original), None))
            to_rebind[id(original)] = (original, replacement)

    def on_undo(self, action: Callable[[], object]) -> None:
        """Call this before making the change, which Ctrl-C could otherwise cut off from its undo."""
        self._transaction().undo_keys.append(key := object())
        self._undo[key] = action

    def on_import(self, module: str, install: Callable[[Any], object]) -> None:
        """Runs `install(module)` as a step, now if the module is loaded and after each import of it."""
        runs: list[bool] = []
        asker = self._transaction()

        def installed(loaded: Any) -> None:
            # A reload may leave some of our patches in place.
            self.step(module, install, loaded, apart=asker is not self._transaction(), repeats=bool(runs))
            runs[:] = [True]

        self.on_undo(lambda: imports.forget(module, installed))
        imports.when_imported(module, installed)

    def on_subclass(self, base: Any, install: Callable[[Any], object]) -> None:
        """Runs `install(cls)` as a step for each subclass of `base`, now and as they are defined."""
        own = vars(base).get("__init_subclass__")

        def defined(cls: Any, /, **options: Any) -> None:
            (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**options)
            self.step(cls.__name__, install, cls, apart=True)

        self.set(base, "__init_subclass__", classmethod(defined), stacks=True)
        found = [base]
        for cls in found:
            found += type.__subclasses__(cls)
        for cls in dict.fromkeys(found[1:]):
            install(cls)

    def step(
        self, subject: str, install: Callable[..., object], *args: Any, apart: bool = False, repeats: bool = False
    ) -> None:
        """Runs `install(*args)`, and rolls it back if it fails.

        A step's own failure, as on an unknown version, is reported and the other steps go on. Ctrl-C and the like
        are raised again. A step is rolled back with the step that it is nested in, unless it runs `apart`.
        """
        thread, transaction = get_ident(), self._transaction()
        outer = _open.get(thread, ())
        outermost = apart or repeats or transaction is self._outside_steps
        transaction = _Transaction(self, repeats) if outermost else transaction
        earlier = len(transaction.undo_keys)
        try:
            _open[thread] = (*outer, transaction)
            install(*args)
            # Searching every module takes milliseconds, so nested steps share one search.
            if outermost:
                self.rebind()
        except BaseException as error:
            transaction.roll_back(earlier)
            with isolation.View():
                from ..accounting import console
                from ..introspection import frames
            if frames.is_interruption(error) or isinstance(error, (MemoryError, RecursionError)):
                raise
            self.problems.append(problem := f"could not patch {subject} ({type(error).__name__}: {error})")
            console.error(f"{self.name}: {problem}")
        finally:
            _open[thread] = outer

    def rebind(self) -> None:
        """Points every module's other names for the functions patched so far at their replacements."""
        to_rebind = self._transaction().to_rebind
        if pairs := list(to_rebind.values()):
            swapped: list[Any] = []
            self.on_undo(lambda: names.swap_back(pairs, swapped))
            names.swap_globals(pairs, swapped)
            to_rebind.clear()

    def undo(self) -> None:
        while self._undo:
            self._undo.popitem()[1]()

    def _transaction(self) -> _Transaction:
        for transaction in reversed(_open.get(get_ident(), ())):
            if transaction.patches is self:
                return transaction
        return self._outside_steps

    def _original(self, owner: Any, name: str, optional: bool = False, stacks: bool = False, **_: bool) -> Any:
        """What there is to patch, or ABSENT."""
        original = names.lookup(owner, name)
        if original is ABSENT:
            if not optional:
                raise AttributeError(f"{names.label(owner)} has no {name}")
            self.skipped.append(f"{names.label(owner)}.{name}")
        return original if stacks or not self._is_repeat(owner, name, original) else ABSENT

    def _is_repeat(self, owner: Any, name: str, current: object) -> bool:
        if self.applied.get((id(owner), name), (None, self))[1] is not current:
            return False
        if not self._transaction().repeats:
            raise RuntimeError(f"{names.label(owner)}.{name} is patched twice, and the second does not say `stacks`")
        return True

    def _assign(self, owner: Any, name: str, original: object, replacement: object, rebind: bool) -> None:
        inherited = hasattr(owner, "__dict__") and name not in vars(owner)

        def restore() -> None:
            if names.lookup(owner, name) is replacement:
                delattr(owner, name) if inherited else setattr(owner, name, original)

        names.rename(replacement, owner, name)
        self.on_undo(restore)
        self.record(owner, name, original, replacement, rebind)
        setattr(owner, name, replacement)

    def _around_proxy(self, owner: Any, name: str, make: Callable[[Any], Any], options: dict[str, bool]) -> Any:
        """Another patcher can take its wrapt wrapper out only from beneath a wrapt wrapper."""
        function = make(lambda *args, **kwargs: handle.__wrapped__(*args, **kwargs))

        def call(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            is_method = instance is not None and isinstance(owner, type)
            return function(instance, *args, **kwargs) if is_method else function(*args, **kwargs)

        handle: Any = self.wrap(owner, name, call, **options)
        return handle


def _roll_back_lost_steps() -> None:
    """A forked child has only one of its parent's threads, and nobody would finish the others' steps."""
    for thread in _open.keys() - {get_ident()}:
        for transaction in reversed(_open.pop(thread)):
            transaction.roll_back()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_roll_back_lost_steps)
