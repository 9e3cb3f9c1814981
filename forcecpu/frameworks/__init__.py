"""Patches each framework once the program has imported it.

A framework's package lists its modules in STEPS. Each module may define `install(patches)`, for every mode, and
`install_hidden` or `install_visible`, for the patches that depend on whether the process can still see the GPU.
The package also names its OLDEST release, and may say with `applies(step)` which steps are for the installed one.
Its `compat.LACKS` tells the doctor what that release has to do without.
"""

from __future__ import annotations

import sys

from .. import isolation
from ..patching import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..patching.patches import Patches

NAMES = ("torch", "paddle")


def watch(name: str, patches: Patches, hidden: bool, is_supported: Callable[[str, Any], bool]) -> None:
    imported_earlier = name in sys.modules

    def install_all() -> None:
        for step in steps(name):
            patches.step(step, install, step)

    def install(step: str) -> None:
        module = isolation.load(f"{__name__}.{name}.{step}")
        for hook in ("install", "install_hidden" if hidden else "install_visible"):
            getattr(module, hook, id)(patches)

    def imported(module: Any) -> None:
        # A script's own torch.py or paddle/ is no framework, and a reload leaves our patches in place.
        if patches.applied or not hasattr(module, "Tensor"):
            return
        if is_supported(name, module):
            patches.step(name, install_all)
        if patches.problems and imported_earlier and hidden and package(name).has_seen_gpu(module):
            raise RuntimeError(
                f"forcecpu cannot protect this program: {patches.problems[0]}, and {name} was imported too early"
                " for the GPU to be hidden. Run it with `python -m forcecpu`."
            )

    patches.on_undo(lambda: imports.forget(name, imported))
    imports.when_imported(name, imported)
    if hidden:
        patches.on_undo(imports.before_import(name, lambda: getattr(package(name), "prepare", tuple)()))


def steps(name: str) -> list[str]:
    return list(filter(getattr(package(name), "applies", None), package(name).STEPS))


def package(name: str) -> Any:
    return isolation.load(f"{__name__}.{name}")


def backend(name: str) -> Any:
    """The framework's side of a sub-model's border. Its patches go round those of STEPS."""
    return isolation.load(f"{__name__}.{name}.submodels.backend")
