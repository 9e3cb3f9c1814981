"""GPUtil, which finds no GPU where nvidia-smi is missing and leaves the program to fail on the empty list."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from ..introspection import frames, handlers
from ..patching.patches import Patches
from . import absence, figures, rehearsal, smi, stand_in
from .smi_command import DRIVER, MIB, uuid


def install(patches: Patches, module: Any) -> None:
    for name in ("getGPUs", "getAvailable", "getFirstAvailable"):
        if hasattr(module, name):
            patches.around(module, name, partial(_answering, name))


def _answering(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        site = frames.caller()

        def would_die() -> bool:
            return absence.is_fatal(RuntimeError) if name == "getFirstAvailable" else rehearsal.dies(site, name, [])

        # One of GPUtil's functions calls another, and the outer one decides.
        is_inner = handlers.package(site) == "GPUtil"
        if is_inner or not smi.is_absent() or not absence.is_served(f"GPUtil.{name}", site, would_die):
            return original(*args, **kwargs)
        if name == "getGPUs":
            return list(map(_gpu, range(absence.count())))
        return [0] if name == "getFirstAvailable" else _available(*args, **kwargs)

    return call


def _available(order: str = "first", limit: int = 1, *args: Any, excludeID: Any = (), **kwargs: Any) -> list[int]:
    """A virtual GPU is free whatever the program's limits on load and memory."""
    indices = [index for index in range(absence.count()) if index not in excludeID]
    return indices[:: -1 if order == "last" else 1][:limit]


def _gpu(index: int) -> SimpleNamespace:
    gpus = figures.now()
    return SimpleNamespace(
        id=index,
        uuid=uuid(index),
        name=gpus.name,
        driver=DRIVER,
        serial="[N/A]",
        display_mode="Disabled",
        display_active="Disabled",
        load=0.0,
        temperature=0.0,
        memoryUtil=gpus.used / gpus.total,
        **{f"memory{part.title()}": float(getattr(gpus, part) // MIB) for part in ("total", "used", "free")},
    )


def missing(patches: Patches, name: str) -> ModuleSpec | None:
    return stand_in.if_needed(patches, name, _fill) if smi.is_absent() else None


def _fill(module: ModuleType) -> None:
    """GPUtil as it is without nvidia-smi, which `install` then treats like the real one."""

    def first_available(*args: Any, **kwargs: Any) -> None:
        raise RuntimeError("Could not find an available GPU.")

    vars(module).update(
        getGPUs=lambda *args: [],
        getAvailable=lambda *args, **kwargs: [],
        getFirstAvailable=first_available,
        getAvailability=lambda GPUs, *args, **kwargs: [1] * len(GPUs),
        showUtilization=lambda *args, **kwargs: print("| ID | GPU | MEM |"),
    )
