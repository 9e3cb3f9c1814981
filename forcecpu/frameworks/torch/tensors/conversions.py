"""Changes to half, deep copies and exports of one tensor."""

from __future__ import annotations

import functools
from types import FrameType
from typing import Any

import torch
import torch.utils.dlpack

from ....introspection import frames, handlers
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..core import overrides, placement
from ..core.dispatch import Kernels, native, operator
from ..core.tracking import untracked
from ..core.triggers import first_request, notice, request
from . import transfers

_REDUCING = {"half": torch.float16, "bfloat16": torch.bfloat16, "chalf": compat.COMPLEX_HALF}
_REFUSAL = "can't convert {} device type tensor to numpy. Use Tensor.cpu() to copy the tensor to host memory first."


def install(patches: Patches) -> None:
    for name, dtype in _REDUCING.items():
        overrides.patch_method(patches, name, functools.partial(_reducing, dtype))
    first_request.add(patches, _install_for_gpu_tensors)


def _install_for_gpu_tensors(patches: Patches) -> None:
    overrides.patch_method(patches, "numpy", _wrap_numpy)
    patches.wrap(torch.Tensor, "set_", _set)
    patches.wrap(torch.utils.dlpack, "from_dlpack", _from_dlpack)
    if compat.HAS_MODES and not compat.MODES_SEE_INDEXING:
        index = operator("index.Tensor")
        Kernels(patches).intercept(index, functools.partial(_index, native(index)))
    for kind in placement.PLAIN:
        patches.wrap(kind, "__deepcopy__", lambda *call: untracked(_deep_copy, *call))


def _reducing(dtype: torch.dtype, original: Function) -> Function:
    def convert(self: Any, *args: Any, **kwargs: Any) -> Any:
        notice(dtype)
        if not first_request.fired:
            return original(self, *args, **kwargs)
        return untracked(transfers.move, "", dtype, original, self, args, kwargs)

    return convert


def _deep_copy(wrapped: Any, tensor: Any, args: Any, kwargs: Any) -> Any:
    if tensor is None:
        # torch calls it again, unbound, on behalf of a subclass or a mode.
        return wrapped(*args, **kwargs)
    if gpu := placement.of(tensor):
        request("allocation", "copy.deepcopy", gpu.name, placement.size_of(tensor))
    return placement.mark(wrapped(*args, **kwargs), gpu)


def _index(original: Function, keys: Any, tensor: Any, indices: Any) -> Any:
    return placement.mark(original(keys, tensor, indices), placement.of(tensor))


def _set(wrapped: Any, tensor: Any, args: Any, kwargs: Any) -> Any:
    """No mode sees `set_`, which without arguments gives the tensor a new storage."""
    where, result = placement.of(tensor), wrapped(*args, **kwargs)
    return result if args or kwargs else placement.mark(result, where)


def _wrap_numpy(original: Function) -> Function:
    def numpy(self: Any, *args: Any, **kwargs: Any) -> Any:
        if first_request.fired and (gpu := placement.of(self)):
            if kwargs.get("force"):
                self = self.detach().cpu()
            elif _expects_refusal(frames.call_site()):
                raise TypeError(_REFUSAL.format(gpu.name))
        # Otherwise this is a CPU branch, which may write through the array.
        return untracked(lambda: original(self, *args, **kwargs))

    return numpy


def _expects_refusal(asker: FrameType) -> bool:
    """Whether the program has a way round a GPU's refusal. Further up, a handler for everything is not meant for it."""
    frame: FrameType | None = asker
    while frame is not None:
        if frames.owner(frame) >= frames.LIBRARY and (handler := handlers.catching(frame, TypeError)):
            return handler.carries_on and (frame is asker or not handler.catches_everything)
        frame = frame.f_back
    return False


def _from_dlpack(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    source = args[0] if args else kwargs.get("ext_tensor")
    if not isinstance(source, placement.Tensor) or kwargs.get("device") is not None:
        return wrapped(*args, **kwargs)
    return placement.mark(wrapped(*args, **kwargs), placement.of(source))
