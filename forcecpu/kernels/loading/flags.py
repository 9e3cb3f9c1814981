"""Serves an extension whose failed import only sets a flag, at the moment when the program insists on that flag.

The import fails and its handler runs, so code that has a fallback keeps it. The False or None that the handler stores
is exchanged for an object that repeats the import where the program could not go on without it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import resolve_name
from typing import Any

from ...accounting import policy
from ...introspection import optional_imports
from ...introspection.optional_imports import Imported, OptionalImport
from ...patching.patches import Patches
from . import fallbacks

_UNBOUND = object()


def watch(patches: Patches, namespace: dict[str, Any], found: OptionalImport, serving: Callable[[], Any]) -> None:
    """The import is about to fail. Within `with serving():` it succeeds."""
    statement = _Statement(namespace, found, serving)
    patches.on_undo(statement.withdraw)
    for name in found.insisted_on:
        if name in found.set_on_failure and not namespace.get(name):
            namespace[name] = _Awaiting(statement, name)
        else:
            statement.substitute(name)


class _Statement:
    """The rest of a `try` block, which can be carried out later."""

    def __init__(self, namespace: dict[str, Any], found: OptionalImport, serving: Any) -> None:
        self._namespace, self._found, self._serving = namespace, found, serving
        self._is_withdrawn = False

    def substitute(self, name: str) -> None:
        value = self._namespace.get(name, _UNBOUND)
        if self._is_withdrawn:
            return
        if value is False:
            self._namespace[name] = _Flag(self)
        elif value is None and name in self._found.never_optional:
            # `is None` cannot be overheard, so this is only for a name that nothing tests but to fail.
            self._namespace[name] = _Deferred(self, self._found.on_success[name])

    def complete(self) -> None:
        self._namespace.update({name: self.value_of(each) for name, each in self._found.on_success.items()})

    def value_of(self, binding: Any) -> Any:
        if not isinstance(binding, Imported):
            return binding
        name = resolve_name("." * binding.level + binding.module, self._namespace.get("__package__"))
        with self._serving():
            import_module(name)
            value = __import__(name, fromlist=binding.names)
        for attribute in binding.attributes:
            value = getattr(value, attribute)
        return value

    def withdraw(self) -> None:
        self._is_withdrawn = True
        for name in self._found.insisted_on:
            kind = type(self._namespace.get(name))
            if kind in (_Flag, _Deferred):
                self._namespace[name] = False if kind is _Flag else None


class _Awaiting:
    """Holds a variable until the handler stores into it, which drops the only reference to this object."""

    def __init__(self, statement: _Statement, name: str) -> None:
        self._statement, self._name = statement, name

    def __bool__(self) -> bool:
        return False

    def __del__(self) -> None:
        self._statement.substitute(self._name)


class _Flag(int):
    """False, until a test of it would end in an error that nothing catches."""

    _statement: _Statement

    def __new__(cls, statement: _Statement) -> _Flag:
        flag = super().__new__(cls, 0)
        flag._statement = statement
        return flag

    def __bool__(self) -> bool:
        error = optional_imports.raised_if_false(sys._getframe(1))
        if error is None or not policy.on_cpu() or fallbacks.is_expected(error):
            return False
        self._statement.complete()
        return True

    def __repr__(self) -> str:
        return "False"

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, ()


class _Deferred:
    """What the import would have bound. Its first use carries the import out."""

    def __init__(self, statement: _Statement, binding: object) -> None:
        self._statement, self._binding = statement, binding

    def _target(self) -> Any:
        self._statement.complete()
        return self._statement.value_of(self._binding)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__version__":
            raise AttributeError(name)
        return getattr(self._target(), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._target()(*args, **kwargs)
