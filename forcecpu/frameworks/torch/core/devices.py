"""The many spellings of a device, and the device objects that remember whether they stand for the host or a GPU."""

from __future__ import annotations

import functools
import numbers
import re
from typing import Any, Union

import torch

from .state import state

GPU_TYPES = ("cuda", "hip", "mps", "xpu", "npu", "mlu", "hpu", "mtia")
# "cuda:None" is what f"cuda:{x.device.index}" gives for a tensor that is really on the CPU.
_GPU_STRING = re.compile(rf"({'|'.join(GPU_TYPES)})(:(0|[1-9]\d*|None))?")

Device = torch.device
CPU = Device("cpu")
# torch's own, which stay fast and truthful once `device_objects` has patched the class.
equal, text_of = Device.__eq__, Device.__str__
_construct = type.__call__.__get__(Device)


class VirtualGpu:
    """One of the GPUs that the program has named."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        self.index = index


Placement = Union[VirtualGpu, bool, None]
"""Where a tensor would be: on that GPU, on some GPU (True), on the host (False), or not known (None)."""

# A stand-in is equal to CPU or to "cpu", and differs only in identity. Tensors hand them out, so that
# `y.to(x.device)` and `y.to(x.device.type)` can be told from `y.to("cpu")`.
device_for: dict[Placement, Any] = {False: CPU}
text_for: dict[Placement, str] = {False: "cpu"}
_placements: dict[int, Placement] = {}


def _add_stand_ins(where: Placement) -> Any:
    device_for[where], text_for[where] = _construct("cpu"), "".join(("c", "pu"))
    _placements[id(device_for[where])] = _placements[id(text_for[where])] = where
    return device_for[where]


ANY_GPU = _add_stand_ins(True)
UNKNOWN = _add_stand_ins(None)


class _Gpus(dict[int, VirtualGpu]):
    def __missing__(self, index: int) -> VirtualGpu:
        _add_stand_ins(gpu := VirtualGpu(index))
        return self.setdefault(index, gpu)


gpus = _Gpus()


def placement_of(device: Any) -> Placement:
    """The placement that a stand-in stands for. False for anything else."""
    return _placements.get(id(device), False)


def differ(first: Placement, second: Placement) -> bool:
    """Whether two placements are known not to be the same."""
    if first is None or second is None or first is second:
        return False
    return first is False or second is False or (first is not True and second is not True)


def gpu_named(name: str) -> VirtualGpu:
    """The GPU for a result of `gpu_name`."""
    index = _index_in(name)
    return gpus[state.thread.gpu_index if index is None else index]


def index_for(where: Placement) -> int:
    """The number of the GPU, or the likeliest one where that is not known."""
    if isinstance(where, VirtualGpu):
        return where.index
    return next(iter(gpus)) if len(gpus) == 1 else state.thread.gpu_index


def gpu_name(device: Any) -> str | None:
    """The device as the log shows it, if `device` names an accelerator."""
    kind = type(device)
    if kind is str:
        return _string_name(device)
    if kind is Device:
        return None if equal(device, CPU) else _string_name(text_of(device))
    if device is None or kind is bool:
        return None
    if isinstance(device, str):
        return _string_name(str.__str__(device))
    return f"cuda:{int(device)}" if isinstance(device, numbers.Integral) and int(device) >= 0 else None


def name_for(device_type: str, device: Any) -> str | None:
    """The GPU that `.cuda(device)` or the like asks for. None if torch would refuse the argument."""
    if type(device) is int:
        return f"{device_type}:{device}" if device >= 0 else None
    if placement_of(device) is not False:
        return f"{device_type}:{index_of(device)}"
    # A CPU device here comes from a tensor that the program believes to be on the GPU.
    return device_type if device is None or device == CPU else gpu_name(device)


def index_of(device: Any) -> int:
    """The GPU that a `torch.cuda` function was given. Negative means none."""
    if isinstance(device, int):
        return device
    if (where := placement_of(device)) is not False:
        return index_for(where)
    if isinstance(device, str) and gpu_name(device) is None:
        Device(device)  # torch's own error for a misspelt name
    index = _index_in(gpu_name(device) or "")
    return state.thread.gpu_index if index is None else index


def is_host(device: Any) -> bool:
    """Whether the program named the CPU itself, rather than passing on the device of a tensor on the GPU."""
    if id(device) in _placements:
        return False
    if type(device) is Device:
        return equal(device, CPU) or device.type == "cpu"
    return isinstance(device, str) and device.partition(":")[0] == "cpu"


@functools.lru_cache(maxsize=256)
def _string_name(text: str) -> str | None:
    return text if _GPU_STRING.fullmatch(text) else None


@functools.lru_cache(maxsize=256)
def _index_in(name: str) -> int | None:
    number = name.partition(":")[2]
    return int(number) if number.isdigit() else None


def parse(name: str) -> Any:
    """A `torch.device` for a result of `gpu_name`, even where this build does not know the type."""
    try:
        return Device(name)
    except RuntimeError:
        return Device("cuda", index_of(name))
