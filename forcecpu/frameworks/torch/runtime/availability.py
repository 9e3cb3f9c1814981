"""Is there a GPU, how many, and which version of CUDA?"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ....accounting import policy
from ....introspection import frames
from ....introspection.values import Device
from ....patching.patches import Patches
from ....queries import answers
from ...common.stubs import constant
from .. import compat
from ..core.stubs import Stubs, device_stubs
from ..core.triggers import first_request

# What a CPU build says where it has to name a version.
CUDA_VERSION, CUDNN_VERSION, NCCL_VERSION = "12.4", 90100, (2, 21, 5)
_ACCELERATOR = Device("cuda")


def install(patches: Patches) -> None:
    for stubs in device_stubs(patches):
        for name in ("is_available", "is_initialized", "is_bf16_supported", "is_tf32_supported"):
            _yes_or_no(patches, stubs.module, name, stubs.device, true_once_in_use=name.endswith("supported"))
        patches.wrap(stubs.module, "device_count", partial(_count, stubs), optional=True)
    mps = getattr(torch.backends, "mps", None)
    if mps is not None:
        _yes_or_no(patches, mps, "is_available", "mps")
    for module, name in (
        (torch.backends.cuda, "is_built"),
        (mps, "is_built"),
        (torch.backends.cudnn, "is_available"),
        (torch.distributed, "is_nccl_available"),
    ):
        if module is not None:
            ask = partial(_ask_build, f"{module.__name__}.{name}")
            patches.wrap(compat.unproxied(module), name, ask, optional=True)
    if compat.HAS_ACCELERATOR:
        patches.wrap(torch.accelerator, "current_accelerator", _current_accelerator)
    if not compat.HAS_NCCL:
        version = constant(NCCL_VERSION)
        patches.on_import("torch.cuda.nccl", lambda module: Stubs(patches, module).queries(version=version))


def install_hidden(patches: Patches) -> None:
    patches.wrap(compat.unproxied(torch.backends.cudnn), "version", _cudnn_version)
    if vars(torch.version).get("cuda", "") is None and getattr(torch.version, "hip", None) is None:
        # A module's `__getattr__` is asked only for the names that it lacks.
        patches.set(torch.version, "__getattr__", _version_attribute)
        patches.set(torch.version, "__dir__", lambda: list({*vars(torch.version), "cuda"}))
        patches.on_undo(lambda: vars(torch.version).setdefault("cuda", None))
        del torch.version.cuda


def _cudnn_version(wrapped: Any, _: Any, args: Any, kwargs: Any) -> int | None:
    real = wrapped(*args, **kwargs)
    if real or frames.called_by_framework():
        return real
    if first_request.fired:
        return CUDNN_VERSION
    return answers.about_gpu("torch", "torch.backends.cudnn.version", "cuda", constant(real), real, CUDNN_VERSION)


def _version_attribute(name: str) -> str | None:
    if name != "cuda":
        raise AttributeError(f"module 'torch.version' has no attribute {name!r}")
    return answers.pretend_if_required("torch", "torch.version.cuda", "cuda", None, CUDA_VERSION)


def _yes_or_no(patches: Patches, module: Any, name: str, device: str, true_once_in_use: bool = False) -> None:
    api = f"{module.__name__}.{name}"

    def answer(wrapped: Any, _: Any, args: Any, kwargs: Any) -> bool:
        truth = true_once_in_use and first_request.fired and not frames.called_by_framework()
        available = answers.available("torch", api, device, lambda: wrapped(*args, **kwargs), truth)
        if available and policy.on_cpu():
            # Past a GPU check this is a program for a GPU, even if it goes on to name the CPU.
            first_request.fire()
        return available

    patches.wrap(module, name, answer, optional=True)


def _ask_build(api: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> bool:
    built = wrapped(*args, **kwargs)
    return answers.available("torch", api, "mps" if "mps" in api else "cuda", lambda: built, built)


def _count(stubs: Stubs, wrapped: Any, _: Any, args: Any, kwargs: Any) -> int:
    api = f"{stubs.module.__name__}.device_count"
    return answers.count("torch", api, stubs.device, lambda: wrapped(*args, **kwargs))


def _current_accelerator(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    api = "torch.accelerator.current_accelerator"
    found = answers.about_gpu("torch", api, "cuda", lambda: wrapped(*args, **kwargs), None, _ACCELERATOR)
    # Without `check_available` the question is about the build, which a program that uses the GPU takes for granted.
    expected = first_request.fired and not any((*args, *kwargs.values())) and not frames.called_by_framework()
    return torch.device("cuda") if found is _ACCELERATOR or (expected and answers.may_pretend()) else found
