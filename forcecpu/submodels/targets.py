"""`--only`: a rule that runs its class or function as a sub-model."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ..accounting import console, policy
from ..rules.rule import Enclosing
from . import border, models

_FRAMEWORKS = ("torch", "paddle")
_SPECIAL = ("__call__", "__setstate__", "__iter__", "__next__", "__getitem__")


class Only(Enclosing):
    def __init__(self, target: str) -> None:
        super().__init__(target)
        self.source, self.summary = "--only", "runs on the CPU"
        self._is_announced = False

    def locations(self) -> list[tuple[str, list[str]]]:
        root, *path = self.target.replace(":", ".").split(".")
        # A framework's own function is wrapped once the whole is imported, and so round our patches.
        return [(root, path)] if root in _FRAMEWORKS else super().locations()

    def methods(self, cls: type) -> list[str]:
        members = {name: value for base in reversed(cls.__mro__[:-1]) for name, value in vars(base).items()}
        foreign = {name for base in cls.__mro__ if _is_frameworks(base) for name in vars(base)}
        factories = [name for name, value in members.items() if isinstance(value, (classmethod, staticmethod))]
        names = [name for name in factories if name[0] != "_" and name not in foreign]
        # A model's own methods get their borders from the instance, as its layers' do.
        if foreign:
            return [*names, "__setstate__"] if "__setstate__" in members else names
        return [*names, *models.public_methods(cls), *(name for name in _SPECIAL if name in members)]

    def enclose(
        self, method: str, wrapped: Any, instance: Any, call: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        if not policy.shares_gpu():
            return call(*args, **kwargs)
        if not self._is_announced:
            self._is_announced = True
            console.info(f"{self.name} runs on the CPU")
        cross = border.cross_lazily if inspect.isgeneratorfunction(wrapped) else border.cross
        if method not in ("__init__", "__setstate__"):
            return cross(self.name, None, call, args, kwargs)

        def build(*args: Any, **kwargs: Any) -> None:
            call(*args, **kwargs)
            with policy.already_counted():
                models.keep_owned(instance, self.name, getattr(border.current(), "gpu", None))

        return cross(self.name, None, build, args, kwargs)


def _is_frameworks(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _FRAMEWORKS and cls.__name__ in ("Module", "Layer")
