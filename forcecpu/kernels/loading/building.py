"""Stands in for what torch.utils.cpp_extension would compile from CUDA sources."""

from __future__ import annotations

import inspect
import os
import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from ... import pickling
from ...accounting import errors, policy
from ...patching.patches import Patches
from .. import catalogue
from . import fallbacks, modules, operators, recognition

_GPU_SUFFIXES = (".cu", ".cuh", ".hip", ".sycl")


def install(patches: Patches, cpp_extension: ModuleType) -> None:
    def load(wrapped: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            arguments = inspect.signature(wrapped).bind(*args, **kwargs).arguments
        except TypeError:
            return wrapped(*args, **kwargs)
        api = f"torch.utils.cpp_extension.{wrapped.__name__}({arguments['name']})"
        # Building is no request yet: strict mode lets a program through that never calls the kernels.
        if not (is_for_gpu(arguments) and policy.request("kernel", "torch", api, "cuda", explicit=False)):
            return wrapped(*args, **kwargs)
        extension = _Extension(arguments)
        if extension.family is catalogue.UNKNOWN and _has_buildable_cpu_path(cpp_extension, arguments):
            try:
                return wrapped(**_with_architecture(arguments))
            except (RuntimeError, ImportError, OSError):
                pass
        fail_if_expected(api, arguments, extension.family)
        operators.declare(patches, extension.name, extension.sources)
        if not arguments.get("is_python_module", True):
            return None
        # No import finds this module, so a pickle of one of its kernels repeats the build.
        module, build = ModuleType(extension.name), partial(getattr(cpp_extension, wrapped.__name__), **arguments)
        modules.fill(module, extension.family, extension.declared, pickling.Call(build))
        return module

    for name in ("load", "load_inline"):
        patches.wrap(cpp_extension, name, load)


class _Extension:
    """What the arguments of load() or load_inline() say about the module that they would build."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.name = arguments["name"]
        self.sources = [recognition.read(file) for file in files(arguments)]
        self.sources += _listed(arguments.get("cpp_sources")) + _listed(arguments.get("cuda_sources"))
        self.declared = _listed(arguments.get("functions")) + recognition.exports(self.sources)
        self.family = recognition.by_name(self.name) or recognition.by_exports(self.declared) or catalogue.UNKNOWN


def fail_if_expected(api: str, arguments: dict[str, Any], family: catalogue.Family) -> None:
    failure = errors.unsupported(api, "Its sources are for a GPU.")
    # A machine without CUDA fails with any of these, depending on what it lacks.
    for error in (failure, OSError(*failure.args), ImportError(*failure.args)):
        if arguments.get("is_standalone") or fallbacks.is_expected(type(error)):
            policy.note_withheld(api, fallbacks.requester(), lambda: family is not catalogue.UNKNOWN)
            raise error


def is_for_gpu(arguments: dict[str, Any]) -> bool:
    if any(arguments.get(name) for name in ("with_cuda", "with_sycl", "cuda_sources", "sycl_sources")):
        return True
    return any(file.suffix in _GPU_SUFFIXES for file in files(arguments))


def _has_buildable_cpu_path(cpp_extension: ModuleType, arguments: dict[str, Any]) -> bool:
    """An extension with CPU sources of its own served CPU tensors before, wherever the toolkit could build it."""
    if not getattr(cpp_extension, "CUDA_HOME", None) or not sys.modules["torch"].version.cuda:
        return False
    return any(
        file.suffix not in _GPU_SUFFIXES and (file.parent.name == "cpu" or "cpu" in file.stem.lower())
        for file in files(arguments)
    )


def _with_architecture(arguments: dict[str, Any]) -> dict[str, Any]:
    """torch asks the GPU what to compile for, unless it is told."""
    flags = _listed(arguments.get("extra_cuda_cflags"))
    if os.environ.get("TORCH_CUDA_ARCH_LIST") or any("arch" in flag for flag in flags):
        return arguments
    return {**arguments, "extra_cuda_cflags": [*flags, "-arch=sm_75"]}


def files(arguments: dict[str, Any]) -> list[Path]:
    return [Path(source) for source in _listed(arguments.get("sources"))]


def _listed(value: Any) -> list[str]:
    return [os.fspath(value)] if isinstance(value, (str, os.PathLike)) else list(map(os.fspath, value or ()))
