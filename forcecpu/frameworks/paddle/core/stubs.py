"""Stand-ins for Paddle's GPU functions and operators."""

from __future__ import annotations

from typing import Any

import paddle

from ...common import stubs
from ...common.stubs import Function
from .reporting import report


class Stubs(stubs.Stubs):
    framework = "paddle"

    def ask(self, kind: str, api: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        # Paddle picks a kernel by itself, so strict mode has no request to refuse.
        return report(kind, api, self.device, explicit=kind != "kernel")

    def provide(self, **answers: Function) -> None:
        """Adds the queries that only other builds have."""
        for name in answers.keys() - vars(self.module).keys():
            self.patches.set(self.module, name, _unwrapped(self.wrapper("query", name, answers[name]), answers[name]))

    def rebinds(self, kind: str, name: str) -> bool:
        # Several modules hold one query, and the log should name the one that defines it.
        return kind != "query" or getattr(getattr(self.module, name, None), "__module__", None) == self.module.__name__


class EagerStubs(Stubs):
    """For operators whose stand-ins cannot be built into a static graph."""

    def ask(self, kind: str, api: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return isinstance(args[0], paddle.Tensor) and super().ask(kind, api, args, kwargs)


def without_autocast(stand_in: Function) -> Function:
    def call(*args: Any) -> Any:
        with paddle.amp.auto_cast(enable=False):
            return stand_in(*args)

    return call


def _unwrapped(wrapper: Function, answer: Function) -> Function:
    return lambda *args, **kwargs: wrapper(answer, None, args, kwargs)
