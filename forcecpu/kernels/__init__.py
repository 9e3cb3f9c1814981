"""CPU stand-ins for CUDA-only extensions. This file runs at start-up; the rest loads when an extension does."""

from __future__ import annotations

import sys

from .. import isolation
from ..patching import imports
from . import catalogue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

    from ..patching.patches import Patches
    from .loading.own_file import OwnFile

_installed: list[Patches] = []
_own: list[OwnFile] = []


def install(patches: Patches) -> None:
    def find_spec(name: str, path: Sequence[str] | None, spec: ModuleSpec | None) -> ModuleSpec | None:
        with isolation.View():
            from .loading import importing
        if catalogue.is_awaited(name):
            _own[0].run() if spec is None else _own[0].run_after(name)
        return importing.find_spec(patches, name, path, spec)

    def patch_builds(cpp_extension: Any) -> None:
        with isolation.View():
            from .loading import building
        building.install(patches, cpp_extension)

    def patch_paddle_builds(cpp_extension: Any) -> None:
        def defer(original: Any) -> Any:
            # Paddle imports this module itself, so ours waits for a call.
            def load(*args: Any, **kwargs: Any) -> Any:
                with isolation.View():
                    from .loading import paddle_building
                return paddle_building.load(cpp_extension, original, args, kwargs)

            return load

        patches.around(cpp_extension, "load", defer, optional=True)

    patches.on_undo(imports.adapt_specs(catalogue.may_have_stand_in, find_spec))
    patches.on_import("torch.utils.cpp_extension", patch_builds)
    patches.on_import("paddle.utils.cpp_extension.cpp_extension", patch_paddle_builds)
    patches.on_undo(_installed.clear)
    patches.on_undo(lambda: _own[0].disarm() if _own else None)
    _installed.append(patches)
    _adapt_loaded()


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
    _adapt_loaded()
    return function


def _adapt_loaded() -> None:
    for patches in _installed:
        for name in filter(catalogue.may_have_stand_in, list(sys.modules)):
            with isolation.View():
                from .loading import importing
            importing.adapt_loaded(patches, name)


def use(source: str | None) -> None:
    """Takes the user's stand-ins from `source`, the path of a file or the name of a module."""
    if _own and _own[0].source != source:
        _own.pop().disarm()
    if source is not None and not _own:
        with isolation.View():
            from .loading.own_file import OwnFile
        _own.append(OwnFile(source))
    if _own and _installed:
        _own[0].arm()
