"""`torch.device` itself: a stand-in keeps its placement when it is copied, printed, compared or taken apart."""

from __future__ import annotations

from collections.abc import Callable
from sys import _getframe
from typing import Any

from ....introspection import frames
from ....patching import c_types
from ....patching.patches import Patches
from ....queries import answers
from ...common.stubs import Function
from ..core import devices
from ..core.devices import CPU, Device, Placement, placement_of
from ..core.triggers import first_request
from . import source_scan
from .device_properties import asked_by_program


def install_hidden(patches: Patches) -> None:
    source_scan.devices_named.add(patches, lambda late: c_types.patch_call(late, Device, _construct))
    first_request.add(patches, _install_for_stand_ins)


def _install_for_stand_ins(patches: Patches) -> None:
    c_types.patch_getter(patches, Device, "index", _index)
    c_types.patch_getter(patches, Device, "type", _type)
    c_types.patch_methods(patches, Device, __eq__=_equal, __ne__=_unequal, __str__=_text, __deepcopy__=_itself)


def _construct(construct: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if args and (where := placement_of(args[0])) is not False:
        construct(*args, **kwargs)
        index = args[1] if len(args) > 1 else kwargs.get("index")
        return devices.device_for[where if index is None else devices.gpus[index]]
    if len(args) == 1 and not kwargs and type(args[0]) not in (str, Device) and (name := devices.gpu_name(args[0])):
        # A CPU build has no accelerator for an integer to mean.
        return construct(name)
    return construct(*args, **kwargs)


def _index(read: Function) -> Function:
    def index(device: Any) -> Any:
        where = placement_of(device)
        return devices.index_for(where) if where is not False and asked_by_program() else read(device)

    return index


def _type(read: Function) -> Function:
    def device_type(device: Any) -> Any:
        where = placement_of(device)
        if where is False or not asked_by_program():
            return read(device)
        answer = answers.answer_for_gpu_tensor("torch", "torch.device.type", "cuda", "cpu", "cuda", _getframe(1))
        return devices.text_for[where] if answer == "cpu" else answer

    return device_type


def _text(device: Any) -> str:
    where = placement_of(device)
    if where is False or not asked_by_program():
        return devices.text_of(device)
    name = f"cuda:{devices.index_for(where)}"
    answer = answers.answer_for_gpu_tensor("torch", "str(torch.device)", "cuda", "cpu", name, _getframe(1))
    return devices.text_for[where] if answer == "cpu" else answer


def _itself(device: Any, memo: Any) -> Any:
    return device


def _comparison(when_equal: bool) -> Callable[[Any, Any], Any]:
    def compare(first: Any, second: Any) -> Any:
        same = devices.equal(first, second)
        if same is NotImplemented:
            return same
        truth = same is when_equal
        if first is second or _equal_on_gpus(first, second) in (None, same):
            return truth
        frame = _getframe(1)
        # The standard library counts here, for unittest's assertEqual.
        if frames.owner(frame) <= frames.FRAMEWORK:
            return truth
        return answers.answer_for_gpu_tensor("torch", "torch.device.__eq__", "cuda", truth, not truth, frame)

    return compare


_equal, _unequal = _comparison(True), _comparison(False)


def _equal_on_gpus(first: Any, second: Any) -> bool | None:
    """What the comparison would give with real GPUs, if a stand-in takes part and that can be told."""
    where, other = placement_of(first), second
    if where is False:
        where, other = placement_of(second), first
    if where is False:
        return None
    other_where: Placement = placement_of(other)
    if other_where is not False:
        return not devices.differ(where, other_where)
    if devices.equal(other, CPU):
        return False
    # A tensor's device always has an index, so it never equals plain "cuda".
    if devices.gpu_name(other) is None or other.index is None:
        return None
    return not isinstance(where, devices.VirtualGpu) or where.index == other.index
