"""Selective and fallback mode: as each framework is imported, gives it its borders if it has a GPU."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from .. import frameworks, isolation
from ..accounting import console
from ..patching import imports
from ..patching.patches import Patches
from ..submodels import fallback, models
from ..submodels.backend import backends

# What only a framework's GPU build has, beside its package.
_OF_GPU_BUILD = {"torch": "torch/lib/*torch_cuda*", "paddle": "paddlepaddle_gpu-*"}


def watch(
    groups: dict[str, Patches], falls_back: bool, is_supported: Callable[[str, Any], bool], stop: Callable[[], None]
) -> None:
    """`stop()` changes to redirect mode."""
    waiting = set(frameworks.NAMES)

    def imported(name: str, was_there: bool, module: Any) -> None:
        if name not in waiting or not hasattr(module, "Tensor") or not is_supported(name, module):
            return
        waiting.remove(name)
        side = frameworks.backend(name)
        if not (side.has_gpu() or backends.all or any(map(_may_have_gpu, waiting))):
            waiting.clear()
            if not isolation.IS_CHILD:
                console.info(f"{name} has no GPU here, so the whole program runs on the CPU")
            if not was_there:
                getattr(frameworks.package(name), "prepare", tuple)()
            return stop()
        patches = groups[name]
        frameworks.watch(name, patches, False, is_supported)
        earlier = len(patches.problems)
        patches.step("the border of sub-models", install, patches, side)
        if problems := patches.problems[earlier:] + groups["sharing"].problems:
            raise RuntimeError(f"forcecpu cannot run a part of this program on the CPU: {problems[0]}")

    def install(patches: Patches, side: Any) -> None:
        side.install(patches, falls_back)
        models.install(patches, side.BACKEND)
        if falls_back:
            # A group of its own, since the framework's later patches meet the same constructors.
            groups["sharing"].step("fallback", fallback.install, groups["sharing"], side.BACKEND)

    for name in frameworks.NAMES:
        callback = partial(imported, name, name in sys.modules)
        groups["sharing"].on_undo(partial(imports.forget, name, callback))
        imports.when_imported(name, callback)


def _may_have_gpu(name: str) -> bool:
    """Whether a framework that the program may yet import would find one. Its libraries often import the other."""
    spec = PathFinder.find_spec(name)
    if spec is None or spec.origin is None or not any(Path(spec.origin).parents[1].glob(_OF_GPU_BUILD[name])):
        return False
    try:
        isolation.load("ctypes").CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
