"""Finds each rule's target as it comes into being, and wraps it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from .. import isolation
from ..patching.patches import Patches
from ..queries import fixed
from . import unmatched
from .definitions import Definitions, is_running
from .rule import Enclosing, FixedAnswer, Loader, Rule, ScriptRule
from .wrapper import RuleWrapper


class Targets:
    def __init__(self, patches: Patches, on_cpu_flag: Callable[[], None]) -> None:
        self._patches = patches
        self._on_cpu_flag = on_cpu_flag
        self._definitions = Definitions(patches)
        # By the id of wrapt's handle, which is kept so that its id is not reused.
        self._wrappers: dict[int, tuple[object, object, RuleWrapper]] = {}
        self._retired: set[Rule] = set()

    def replace(self, earlier: list[Rule], rules: list[Rule]) -> None:
        """Changes the user's rules. The new ones are in force before the old ones go."""
        unmatched.expect(self._patches, rules)
        answers = (rule for rule in rules if isinstance(rule, FixedAnswer))
        fixed.use(fixed.Fixed(rule.file, rule.line, rule.gpu, partial(unmatched.note, rule, ())) for rule in answers)
        known = set(earlier)
        for rule in (rule for rule in rules if rule not in known):
            self.watch(rule)
        if retired := known.difference(rules):
            self._retired |= retired
            for _, _, wrapper in list(self._wrappers.values()):
                wrapper.retire(retired)

    def watch(self, rule: Rule, framework: str | None = None) -> None:
        """A target that this version of a library lacks is passed over."""
        if isinstance(rule.object, type):
            self._patches.step(rule.name, self._wrap_class, rule.object, rule, framework)
            return
        for module, path in rule.locations():
            self._watch(rule, framework, module, path)

    def _watch(self, rule: Rule, framework: str | None, module: str, path: list[str]) -> None:
        def attach(owner: Any) -> None:
            self._patches.step(rule.name, self._attach, owner, path, rule, framework)

        def defined(namespace: Mapping[str, Any]) -> None:
            value = namespace[path[0]]
            if isinstance(value, type):
                attach(SimpleNamespace(**{path[0]: value}))
            else:
                attach(sys.modules.get(namespace["__name__"]))
                self._patches.rebind()

        self._patches.on_import(module, attach)
        if rule.source or (isinstance(rule, ScriptRule) and is_running(module)):
            self._definitions.watch(module, path[0], defined)

    def _attach(self, owner: Any, path: list[str], rule: Rule, framework: str | None) -> None:
        if path[0].endswith("*"):
            for name in [name for name in vars(owner) if name.startswith(path[0][:-1])]:
                self._attach(owner, [name, *path[1:]], rule, framework)
            return
        for name in path[:-1]:
            owner = _attribute(owner, name)
        target = _attribute(owner, path[-1])
        if isinstance(target, type):
            self._wrap_class(target, rule, framework)
        elif callable(target):
            self._wrap(owner, path[-1], rule, framework)

    def _wrap_class(self, cls: Any, rule: Rule, framework: str | None) -> None:
        self._wrap_methods(cls, rule, framework)
        if isinstance(rule, Enclosing):
            with isolation.View():
                from . import constructors
            constructors.hide_from_lightning(self._patches)
            self._patches.on_subclass(cls, lambda subclass: self._wrap_methods(subclass, rule, framework))

    def _wrap_methods(self, cls: Any, rule: Rule, framework: str | None) -> None:
        for name in rule.methods(cls) if isinstance(rule, Enclosing) else ():
            self._wrap(cls, name, rule, framework)
        built_in_new = cls.__init__ is object.__init__ and cls.__new__ is not object.__new__
        self._wrap(cls, "__new__" if built_in_new else "__init__", rule, framework)

    def _wrap(self, owner: Any, name: str, rule: Rule, framework: str | None) -> None:
        if rule in self._retired:
            return
        # Any module may hold a function's wrapper, but a class may only be inheriting its base's.
        holder = owner if isinstance(owner, type) else None
        known = self._wrappers.get(id(getattr(owner, "__dict__", {}).get(name)))
        if known is None or known[1] is not holder:
            wrapper = RuleWrapper(owner, name, self._on_cpu_flag)
            wrapper.add(rule, framework)
            handle = self._patches.wrap(owner, name, wrapper)
            known = self._wrappers[id(handle)] = (handle, holder, wrapper)
        known[2].add(rule, framework)
        if isinstance(rule, Loader):
            known[2].on_result = lambda cls: self._patches.step(rule.name, self._wrap_loaded, cls, rule, framework)
        unmatched.found.add(rule)

    def _wrap_loaded(self, cls: Any, loader: Loader, framework: str | None) -> None:
        for name, rule in loader.rules_for(cls):
            self._wrap(cls, name, rule, framework)


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name) if owner is not None else None
    except Exception:
        # A lazy module raises whatever importing the part does, and the program may never have needed it.
        return None
