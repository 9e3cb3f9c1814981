"""The many spellings of a device, and the device objects that remember which side they stand for."""

from __future__ import annotations

import functools
import numbers
import re
import threading
from typing import Any

import torch

GPU_TYPES = ("cuda", "hip", "mps", "xpu", "npu", "mlu", "hpu", "mtia")
# "cuda:None" is what f"cuda:{x.device.index}" gives for a tensor that is really on the CPU.
_GPU_STRING = re.compile(rf"({'|'.join(GPU_TYPES)})(:(0|[1-9]\d*|None))?")

Device = torch.device
CPU = Device("cpu")
# These are equal to CPU and differ only in identity. `Tensor.device` hands them out, so that
# `y.to(x.device)` can be told from `y.to("cpu")`.
CARD = Device("cpu")
UNKNOWN = Device("cpu")


class _Selected(threading.local):
    index = 0


selected = _Selected()
"""The card that this thread has chosen with `set_device`."""


def gpu_name(device: Any) -> str | None:
    """The device as the log shows it, if `device` names an accelerator."""
    kind = type(device)
    if kind is str:
        return _string_name(device)
    if kind is Device:
        return None if device == CPU else _string_name(str(device))
    if device is None or kind is bool:
        return None
    if isinstance(device, str):
        return _string_name(str.__str__(device))
    return f"cuda:{int(device)}" if isinstance(device, numbers.Integral) and int(device) >= 0 else None


def index_of(device: Any) -> int:
    """The card that a `torch.cuda` function was given. Negative means none."""
    if isinstance(device, int):
        return device
    if isinstance(device, str) and gpu_name(device) is None:
        Device(device)  # torch's own error for a misspelt name
    number = (gpu_name(device) or "").partition(":")[2]
    return int(number) if number.isdigit() else selected.index


def is_host(device: Any) -> bool:
    """Whether the program named the CPU itself, rather than passing on the device of a tensor on the card."""
    if type(device) is Device:
        return device is not CARD and device is not UNKNOWN and (device == CPU or device.type == "cpu")
    return isinstance(device, str) and device.partition(":")[0] == "cpu"


@functools.lru_cache(maxsize=256)
def _string_name(text: str) -> str | None:
    return text if _GPU_STRING.fullmatch(text) else None


def parse(name: str) -> Any:
    """A `torch.device` for a result of `gpu_name`, even where this build does not know the type."""
    try:
        return Device(name)
    except RuntimeError:
        return Device("cuda", index_of(name))
