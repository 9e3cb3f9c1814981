"""Constructor rules, ours and the user's. This file runs at start-up; the rest loads with the first rule."""

from __future__ import annotations

import sys

from .. import isolation
from . import classes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

    from ..patching.patches import Patches
    from .constructors import Constructors
    from .rule import Rule
    from .targets import Targets

_added: list[Rule] = []
_current: list[Installation] = []


class Installation:
    """The rules of one activation. `on_cpu_flag` is called when the program tells a constructor "CPU"."""

    def __init__(self, patches: Patches, on_cpu_flag: Callable[[], None]) -> None:
        self.patches = patches
        self.on_cpu_flag = on_cpu_flag
        self.said_cpu = False
        """Whether the command line asked for the CPU."""
        self._constructors: Constructors | None = None
        self._targets: Targets | None = None
        self._user_rules: list[Rule] = []
        self._from_file: list[Rule] = []
        patches.on_undo(_current.clear)
        _current[:] = [self]

    def watch_classes(self) -> None:
        """Finds the constructors with a GPU switch, which need no rule. Rules have to come later, to go round them."""

        def watch(cls: type) -> None:
            if self._constructors is None:
                # Most imports have no such class, and need not pay for loading wrapt.
                with isolation.View():
                    from .switches import has_switches
                if not has_switches(cls):
                    return
                with isolation.View():
                    from .constructors import Constructors
                self._constructors = self._constructors or Constructors(self)
            self._constructors.watch(cls)

        classes.install(self.patches, lambda cls: self.patches.step("a constructor", watch, cls))

    def watch_library(self, file: str, triggers: Iterable[str], load: Callable[[str], Any]) -> None:
        """Applies the rules of `load(file)` once one of the modules `triggers` is imported."""
        loaded: list[Any] = []

        def imported(module: Any) -> None:
            if not loaded:
                self.patches.on_undo(loaded.clear)
                loaded.append(library := load(file))
                for rule in library.RULES:
                    self._engine().watch(rule, library.FRAMEWORK)

        for trigger in triggers:
            self.patches.on_import(trigger, imported)

    def use(self, from_file: list[Rule]) -> None:
        """Makes these and the added rules the user's."""
        earlier, rules = self._user_rules, [*from_file, *_added]
        self._user_rules, self._from_file = rules, from_file
        if rules or earlier:
            self._engine().replace(earlier, rules)

    def _engine(self) -> Targets:
        if self._targets is None:
            with isolation.View():
                from .targets import Targets
            self._targets = Targets(self.patches, self.on_cpu_flag)
        return self._targets


def read(path: str | None) -> list[Rule]:
    """The rules in the user's file. Raises SettingsError."""
    if path is None:
        return []
    with isolation.View():
        from . import toml
    return toml.read(path)


def add_rule(target: Any, force: Mapping[str, Any] | None = None, /, **arguments: Any) -> Rule:
    """Adds a Rule, or makes one from these arguments. It holds in this process whenever forcecpu is on."""
    with isolation.View():
        from .rule import Rule
    if isinstance(target, Rule) and (force or arguments):
        raise TypeError("add_rule takes a Rule, or a target and the values to force, but not both")
    rule = target if isinstance(target, Rule) else Rule(target, force, **arguments)
    if rule not in _added:
        caller = sys._getframe(1)
        rule.source = f"{caller.f_code.co_filename}:{caller.f_lineno}"
        _added.append(rule)
        for installation in _current:
            installation.use(installation._from_file)
    return rule
