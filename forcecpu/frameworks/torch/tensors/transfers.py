"""`Tensor.to`, `.cuda`, `.cpu` and their kin. A move to another device copies, and any other does not."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from ....accounting import policy
from ....introspection import frames, instructions
from ....patching.patches import Patches
from ...common import trees
from ...common.stubs import Function
from .. import compat
from ..core import devices, overrides, placement
from ..core.devices import CPU, Placement, differ, gpu_name, gpu_named, gpus, placement_of
from ..core.placement import Block, Tensor, mark, of_storage, storage_of
from ..core.state import state
from ..core.triggers import REDUCED, first_request, notice, request

_dtype = torch.dtype
_clone = placement.clone
_is_cpu = placement.is_cpu
_to = compat.TensorBase.to
_untyped_storage = compat.untyped_storage
_request = policy.request
_TEMPORARY = compat.REFERENCES_TO_TEMPORARY


def install(patches: Patches) -> None:
    overrides.patch_method(patches, "to", _wrap_to)
    overrides.patch_method(patches, "cuda", _uploader("cuda"))
    overrides.patch_method(patches, "xpu", _uploader("xpu"))
    overrides.patch_method(patches, "cpu", _wrap_cpu)
    first_request.add(patches, lambda late: overrides.patch_method(late, "type_as", _wrap_type_as))


def copy_to(tensor: Any, where: Placement, **options: Any) -> Any:
    """A copy of `tensor` that is placed `where`."""
    return place(_to(tensor, CPU, **{**options, "copy": True}), where)


def place(result: Any, where: Placement) -> Any:
    """Gives a new tensor its placement."""
    if isinstance(result, Tensor):
        mark(result, where)
        if result.dtype in REDUCED:
            notice(result.dtype)
    return result


def upload_host_tensors(tree: Any) -> Any:
    """What a one-GPU scatter does to a module's arguments."""
    return trees.convert(tree, lambda x: copy_to(x, True) if isinstance(x, Tensor) and placement.of(x) is False else x)


def _upload(tensor: Any, api: str, name: str) -> Any:
    """An upload with no conversion. None means that the request is not redirected.

    This is the hot path of a program written for a GPU, so the helpers of `placement` are spelled out.
    """
    if not (first_request.fired and type(tensor) is Tensor and _is_cpu(tensor)):
        return upload_converting(tensor, api, name, {})
    gpu = gpus[state.thread.gpu_index] if name == "cuda" else gpu_named(name)
    try:
        origin = getattr(_untyped_storage(tensor), "_forcecpu_on_gpu", None)
        if origin is gpu:
            return tensor
        if origin or tensor.requires_grad:
            return upload_converting(tensor, api, name, {})
        nbytes = tensor.nbytes
    except (RuntimeError, AttributeError):
        # A tensor without a storage or a plain size, or an old torch.
        return upload_converting(tensor, api, name, {})
    if not _request("allocation", "torch", api, name, nbytes, True, 3):
        return None
    result = _clone(tensor)
    if Block.counting:
        mark(result, gpu)
    else:
        _untyped_storage(result)._forcecpu_on_gpu = gpu
    if result.dtype in REDUCED:
        notice(result.dtype)
    return result


def upload_converting(tensor: Any, api: str, name: str, options: dict[str, Any]) -> Any:
    gpu = gpu_named(name)
    origin = placement.of(tensor) if first_request.fired else False
    if origin and not differ(origin, gpu):
        return _converted(tensor, _to(tensor, CPU, **options))
    if not policy.on_cpu() and gpu_name(tensor.device) is not None:
        return None
    if not request("allocation", api, name, placement.size_of(tensor, options.get("dtype"))):
        return None
    if origin is None and _is_computed_leaf(tensor):
        # If it is on the GPU, a copy would take its gradients and updates away. If not, it gets them either way.
        return result if (result := _to(tensor, CPU, **options)) is tensor else place(result, gpu)
    return copy_to(tensor, gpu, **options)


def _is_computed_leaf(tensor: Any) -> bool:
    """As `(x + noise).requires_grad_()`, or `Parameter(torch.randn(2, device="cuda") / 10)`."""
    if type(tensor) not in placement.PLAIN or not tensor.requires_grad:
        return False
    if not (tensor.is_leaf and torch.is_grad_enabled()) or storage_of(tensor) is None:
        return False
    if type(tensor) is Tensor:
        return True
    # A host parameter's upload is left out of its module's weights, so this takes evidence.
    words = instructions.words_before(frames.caller())
    if "Parameter" not in words:
        return False
    data = words[words.index("Parameter") :]
    uploads = [place for place, word in enumerate(data) if word in ("cuda", "to")]
    data = data[: uploads[-1]] if uploads else []
    return not {"cuda", "to", "device"}.isdisjoint(data) and "cpu" not in data


def _converted(source: Any, result: Any) -> Any:
    """Gives the result of a change of dtype or layout the placement of its source."""
    return result if result is source else place(result, placement.of(source) if placement.of(result) is None else None)


def _uploader(device_type: str) -> Callable[[Function], Function]:
    api = f"torch.Tensor.{device_type}"

    def make(original: Function) -> Function:
        def upload(self: Any, *args: Any, **kwargs: Any) -> Any:
            name: str | None = device_type
            if args or kwargs:
                name = devices.name_for(device_type, args[0] if args else kwargs.get("device"))
            if name is None:
                result = None
            elif "memory_format" in kwargs:
                result = upload_converting(self, api, name, {"memory_format": kwargs["memory_format"]})
            else:
                result = _upload(self, api, name)
            return original(self, *args, **kwargs) if result is None else result

        return upload

    return make


def _wrap_cpu(original: Function) -> Function:
    def cpu(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not first_request.fired:
            return original(self, *args, **kwargs)
        if args or kwargs or type(self) is not Tensor or not _is_cpu(self) or (storage := storage_of(self)) is None:
            return finish_move(self, original(self, *args, **kwargs), CPU)
        # Nobody could tell a copy of `model(x)` from the tensor itself.
        if sys.getrefcount(self) == _TEMPORARY and self._use_count() == 1 and placement.is_sole_owner(storage):
            storage._forcecpu_on_gpu = False
            return self
        return _download(self, storage)

    return cpu


def _download(tensor: Any, storage: Any) -> Any:
    if of_storage(storage) is False:
        return tensor
    result = _clone(tensor)
    _untyped_storage(result)._forcecpu_on_gpu = False
    return result


def _wrap_to(original: Function) -> Function:
    def to(self: Any, *args: Any, **kwargs: Any) -> Any:
        target = args[0] if args else kwargs.get("device")
        if target is not None and type(target) is not _dtype and (name := gpu_name(target)) is not None:
            options = _options(args, kwargs) if len(args) + len(kwargs) > 1 + ("non_blocking" in kwargs) else {}
            if options is None:
                # Let torch word the error.
                return original(self, *args, **kwargs)
            if options:
                result = upload_converting(self, "torch.Tensor.to", name, options)
            else:
                result = _upload(self, "torch.Tensor.to", name)
            return original(self, *args, **kwargs) if result is None else result
        result = original(self, *args, **kwargs)
        if not first_request.fired:
            return result
        if (
            result is self
            and type(self) is Tensor
            and devices.is_host(target)
            and (storage := storage_of(self)) is not None
        ):
            return _download(self, storage)
        return finish_move(self, result, kwargs.get("tensor", target))

    return to


def _wrap_type_as(original: Function) -> Function:
    def type_as(self: Any, other: Any) -> Any:
        result = original(self, other)
        return finish_move(self, result, other) if first_request.fired else result

    return type_as


def finish_move(source: Any, result: Any, target: Any) -> Any:
    """Finishes a move that torch saw as staying on the CPU. `target` is a device, a tensor or a dtype."""
    if target is None or type(target) is _dtype or not isinstance(result, Tensor):
        return _converted(source, result)
    origin = placement.of(source)
    if isinstance(target, Tensor) or placement_of(target) is not False:
        destination = placement.of(target) if isinstance(target, Tensor) else placement_of(target)
        if destination is None and origin is False:
            # torch's own calls only keep its tensors together.
            return _to(source, copy=True) if result is source and not frames.called_by_framework() else result
        crosses = differ(origin, destination) or (origin is None and destination is not None and _may_cross(source))
    elif devices.is_host(target):
        destination, crosses = False, origin is not False
    else:
        return result
    if result is source:
        return copy_to(source, destination) if crosses else source
    return _converted(source, mark(result, destination))


def _may_cross(tensor: Any) -> bool:
    """Code with a transfer in it can bear a copy, but may not bear sharing. Activations are spared the cost."""
    return type(tensor) is Tensor and not tensor.requires_grad and not frames.called_by_framework()


def _options(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of `to(device, ...)` that matter on a CPU, by name. None if the call is malformed."""
    positional = dict(zip(("device", "dtype", "non_blocking", "copy"), args))
    if len(args) > len(positional) or not positional.keys().isdisjoint(kwargs):
        return None
    options = {**positional, **kwargs}
    return {key: value for key, value in options.items() if key not in ("device", "non_blocking") and value is not None}
