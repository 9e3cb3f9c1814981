"""`on_cpu()` and `keep_on_cpu(model)` run one part of a program on the CPU. Importing them leaves the GPU visible."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from . import activation, isolation
from .accounting import policy
from .settings import SettingsError

with isolation.View():
    from .rules.enclosing import name_of
    from .submodels import border, models

__all__ = ["keep_on_cpu", "on_cpu"]

Model = TypeVar("Model")


@contextmanager
def on_cpu() -> Iterator[None]:
    """Gives this thread's requests for the GPU the CPU. The models that the block builds or uploads stay there."""
    if not _shares_gpu():
        yield
        return
    with border.Scope("on_cpu"):
        yield


def keep_on_cpu(model: Model) -> Model:
    """Moves a model, or the models of an object that owns some, to the CPU for good. Returns its argument."""
    if _shares_gpu() and not models.keep_owned(model, name_of(type(model))):
        raise TypeError(f"keep_on_cpu takes a model or an object that holds one, and {type(model).__name__} is neither")
    return model


def _shares_gpu() -> bool:
    """In the other modes everything is on the CPU already, or nothing is to be changed."""
    if activation.current is not None and not activation.is_enabled():
        raise SettingsError("on_cpu and keep_on_cpu cannot be used while follow mode is waiting: choose selective mode")
    return policy.shares_gpu()


try:
    activation.enable_on_import("selective")
except SettingsError as error:
    raise SystemExit(f"forcecpu: {error}") from None
