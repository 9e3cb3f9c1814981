"""Copies, changes of dtype and exports of one tensor, which leave its placement known."""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.utils.dlpack

from ....patching.patches import Patches
from ...common.stubs import Function
from ..core import overrides, placement
from ..core.triggers import first_request, notice

_METHODS = "clone contiguous float double long int short char byte bool".split()
_REDUCING = {"half": torch.float16, "bfloat16": torch.bfloat16, "chalf": torch.complex32}


@first_request.defers
def install(patches: Patches) -> None:
    def show_real_clone(module: Any) -> None:
        if hasattr(module, "FakeCopyMode"):
            patches.wrap(module.FakeCopyMode, "__torch_function__", _with_real_clone)

    for name in (*_METHODS, *_REDUCING):
        overrides.patch_method(patches, name, functools.partial(_keeping_placement, _REDUCING.get(name)))
    overrides.patch_method(patches, "numpy", _wrap_numpy)
    patches.wrap(torch.utils.dlpack, "from_dlpack", _from_dlpack)
    patches.on_import("torch._subclasses.fake_tensor", show_real_clone)


def _keeping_placement(reduced: torch.dtype | None, original: Function) -> Function:
    def convert(self: Any, *args: Any, **kwargs: Any) -> Any:
        if reduced is not None:
            notice(reduced)
        result = original(self, *args, **kwargs)
        if result is not self and type(self) in placement.PLAIN:
            placement.mark(result, placement.of(self))
        return result

    return convert


def _with_real_clone(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The mode with which the compiler copies a module knows `clone` by identity."""
    return wrapped(placement.clone, *args[1:], **kwargs) if args[0] is torch.Tensor.clone else wrapped(*args, **kwargs)


def _wrap_numpy(original: Function) -> Function:
    def numpy(self: Any, *args: Any, **kwargs: Any) -> Any:
        # `force` downloads. Without it a GPU refuses, so this is a CPU branch, which may write through the array.
        if kwargs.get("force") and first_request.fired and placement.of(self) is not False:
            self = self.detach().cpu()
        return original(self, *args, **kwargs)

    return numpy


def _from_dlpack(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    source = args[0] if args else kwargs.get("ext_tensor")
    if not isinstance(source, placement.Tensor) or kwargs.get("device") is not None:
        return wrapped(*args, **kwargs)
    return placement.mark(wrapped(*args, **kwargs), placement.of(source))
