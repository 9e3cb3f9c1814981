"""`torch.device` itself. A stand-in answers the program as its GPU would, and torch as the CPU."""

from __future__ import annotations

from collections.abc import Callable
from sys import _getframe
from typing import Any

from ....introspection import frames, values
from ....introspection.lookahead import EQUAL
from ....introspection.scope import UNKNOWN
from ....patching import c_types
from ....patching.patches import Patches
from ....queries import answers
from ...common.stubs import Function
from .. import compat
from ..core import devices
from ..core.devices import PICKLED_INDEX, Device, VirtualGpu, placement_of
from ..core.triggers import first_request
from .device_properties import asked_by_program

_hash_of, _repr_of, _reduce = Device.__hash__, Device.__repr__, Device.__reduce__
_read_type, _read_index = Device.type.__get__, Device.index.__get__


def install_hidden(patches: Patches) -> None:
    c_types.patch_call(patches, Device, _construct)
    values.views[Device] = _view
    first_request.add(patches, _install_for_stand_ins)


def _install_for_stand_ins(patches: Patches) -> None:
    c_types.patch_getter(patches, Device, "index", _index)
    c_types.patch_getter(patches, Device, "type", _type)
    c_types.patch_methods(
        patches,
        Device,
        __eq__=_equal,
        __ne__=_unequal,
        __hash__=_hash,
        __str__=_text,
        __repr__=_repr,
        __reduce__=_pickled,
    )


def _construct(construct: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if args and (gpu := placement_of(args[0])):
        construct(*args, **kwargs)
        index = args[1] if len(args) > 1 else kwargs.get("index")
        return devices.device_for[gpu if index is None else devices.gpus[index]]
    if len(args) == 1 and not kwargs and type(args[0]) not in (str, Device) and (name := devices.gpu_name(args[0])):
        # A CPU build has no accelerator for an integer to mean.
        return construct(name)
    if len(args) == 2 and type(args[1]) is int and args[1] >= PICKLED_INDEX and args[0] == "cpu":
        return devices.device_for[devices.gpus[args[1] - PICKLED_INDEX]]
    return construct(*args, **kwargs)


def _view(device: Any) -> object:
    """The device as the reader of the caller's code sees it. What a stand-in says depends on who asks."""
    return UNKNOWN if placement_of(device) else values.Device(_read_type(device))


def _pickled(device: Any) -> Any:
    gpu = placement_of(device)
    if gpu and compat.CPU_TAKES_INDEX:
        return Device, ("cpu", PICKLED_INDEX + gpu.index)
    return _reduce(_on_gpu(device))


def _on_gpu(device: Any) -> Any:
    """The device that a stand-in would be. Any other is returned as it is."""
    gpu = placement_of(device)
    return devices.parse(gpu.name) if gpu else device


def _hash(device: Any) -> int:
    return _hash_of(_on_gpu(device))


def _index(read: Function) -> Function:
    def index(device: Any) -> Any:
        gpu = placement_of(device)
        return gpu.index if gpu and asked_by_program() else read(device)

    return index


def _type(read: Function) -> Function:
    def device_type(device: Any) -> Any:
        gpu = placement_of(device)
        return _name(gpu, "torch.device.type", gpu.type) if gpu else read(device)

    return device_type


def _text(device: Any) -> str:
    gpu = placement_of(device)
    return _name(gpu, "str(torch.device)", gpu.name) if gpu else devices.text_of(device)


def _name(gpu: VirtualGpu, api: str, gpu_answer: str) -> str:
    frame = _getframe(2)
    if frames.owner(frame) > frames.FRAMEWORK:
        answer = answers.answer_for_gpu_tensor("torch", api, gpu.type, "cpu", gpu_answer, frame)
        if answer != "cpu":
            return answer
    return devices.text_for[gpu]


def _repr(device: Any) -> str:
    gpu, text, frame = placement_of(device), _repr_of(device), _getframe(1)
    if not gpu or frames.owner(frame) <= frames.FRAMEWORK:
        return text
    return answers.answer_for_gpu_tensor(
        "torch", "repr(torch.device)", gpu.type, text, _repr_of(_on_gpu(device)), frame
    )


def _comparison(when_equal: bool) -> Callable[[Any, Any], Any]:
    def compare(first: Any, second: Any) -> Any:
        same = devices.equal(first, second)
        if same is NotImplemented:
            return same
        truth, gpu = same is when_equal, placement_of(first) or placement_of(second)
        if not gpu or first is second or frames.owner(frame := _getframe(1)) <= frames.FRAMEWORK:
            return truth
        if devices.equal(_on_gpu(first), _on_gpu(second)) is same:
            return truth
        equal = answers.answer_for_gpu_tensor("torch", "torch.device.__eq__", gpu.type, same, not same, frame, EQUAL)
        return equal is when_equal

    return compare


_equal, _unequal = _comparison(True), _comparison(False)
