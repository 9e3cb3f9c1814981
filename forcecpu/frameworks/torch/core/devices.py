"""The many spellings of a device, and the device objects that remember whether they stand for the host or a GPU."""

from __future__ import annotations

import functools
import numbers
import re
from typing import Any, Dict, Literal, Union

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

    __slots__ = ("allocated", "index", "name", "peak", "type")

    def __init__(self, index: int) -> None:
        self.index, self.type, self.name = index, "cuda", f"cuda:{index}"
        self.allocated = self.peak = 0


Placement = Union[VirtualGpu, Literal[False]]
"""Where a tensor would be: on that GPU, or on the host (False)."""

# A stand-in is the CPU's device or "cpu" to code written in C, and differs only in identity. Tensors hand them out.
device_for: dict[Placement, Any] = {False: CPU}
text_for: dict[Placement, str] = {False: "cpu"}
_placements: dict[int, VirtualGpu] = {}
# A stand-in is pickled as the CPU with this added to its GPU's index, which works without forcecpu too.
PICKLED_INDEX = 64


class _Gpus(Dict[int, VirtualGpu]):
    def __missing__(self, index: int) -> VirtualGpu:
        gpu = VirtualGpu(index)
        device_for[gpu], text_for[gpu] = _construct("cpu"), "".join(("c", "pu"))
        _placements[id(device_for[gpu])] = _placements[id(text_for[gpu])] = gpu
        return self.setdefault(index, gpu)


gpus = _Gpus()


def placement_of(device: Any) -> Placement:
    """The GPU that a stand-in stands for. False for anything else."""
    return _placements.get(id(device), False)


def gpu_named(name: str) -> VirtualGpu:
    """The GPU for a result of `gpu_name`."""
    index = _index_in(name)
    gpu = gpus[state.thread.gpu_index if index is None else index]
    if not name.startswith(gpu.type):
        gpu.type = name.partition(":")[0]
        gpu.name = f"{gpu.type}:{gpu.index}"
    return gpu


def gpu_name(device: Any) -> str | None:
    """The device as the log shows it, if `device` names an accelerator or is a stand-in."""
    if id(device) in _placements:
        return _placements[id(device)].name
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
    # A CPU device here comes from a tensor that the program believes to be on the GPU.
    return gpu_name(device) or (device_type if device is None or device == CPU else None)


def index_of(device: Any) -> int:
    """The GPU that a `torch.cuda` function was given. Negative means none."""
    if isinstance(device, int):
        return device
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


@functools.lru_cache(maxsize=256)
def parse(name: str) -> Any:
    """A `torch.device` for a result of `gpu_name`, even where this build does not know the type."""
    try:
        return _construct(name)
    except RuntimeError:
        return _construct("cuda", _index_in(name))
