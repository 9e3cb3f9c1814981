"""CPU stand-ins for CUDA-only extensions. This file runs at start-up; the rest loads when an extension does."""

from __future__ import annotations

import sys
from _thread import get_ident

from .. import isolation
from . import catalogue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

    from ..patching.patches import Patches


def install(patches: Patches) -> None:
    finder = _Finder(patches)

    def remove_finder() -> None:
        sys.meta_path = [other for other in sys.meta_path if other is not finder]

    # A new list, because an import in progress is iterating over the old one.
    sys.meta_path = [finder, *sys.meta_path]
    patches.on_undo(remove_finder)
    patches.on_import(
        "torch.utils.cpp_extension",
        lambda module: isolation.load("forcecpu.kernels.loading.building").install(patches, module),
    )
    finder.adapt_loaded()


def register_kernel(name: str, function: Callable[..., Any] | None = None) -> Any:
    """Makes `function` the stand-in for the kernel "module.function". Without `function`, it is a decorator.

    The module is named by its last parts or in full, or as it was named to cpp_extension.load(). The function
    gets the kernel's own arguments, and takes the place of a built-in stand-in.
    """
    module, _, kernel = name.replace(":", ".").rpartition(".") if isinstance(name, str) else ("", "", "")
    if not module or not kernel.isidentifier():
        raise ValueError(f'a kernel is named "module.function", not {name!r}')
    if function is None:
        return lambda decorated: register_kernel(name, decorated)
    if not callable(function):
        raise TypeError(f"the stand-in for {name} must be callable, not {type(function).__name__}")
    catalogue.registered.setdefault(module, {})[kernel] = function
    for finder in sys.meta_path:
        if isinstance(finder, _Finder):
            finder.adapt_loaded()
    return function


class _Finder:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._searching: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if not catalogue.may_have_stand_in(name) or (get_ident(), name) in self._searching:
            return None
        self._searching.add((get_ident(), name))
        try:
            return isolation.load("forcecpu.kernels.loading.importing").find_spec(self._patches, name, path, target)
        finally:
            self._searching.discard((get_ident(), name))

    def adapt_loaded(self) -> None:
        for name in filter(catalogue.may_have_stand_in, list(sys.modules)):
            isolation.load("forcecpu.kernels.loading.importing").adapt_loaded(self._patches, name)
