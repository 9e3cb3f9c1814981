"""Sessions get the CPU provider, and values and bindings the CPU's memory. `get_providers()` tells the truth."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..rules.vocabulary import GPU, Argument, Rule, Transfer, along, device

NAME = "ONNX Runtime"
FRAMEWORK = "onnxruntime"
TESTED = {"onnxruntime": ["1.32.0"]}

_ACCELERATED = ("CUDA", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX", "Dml", "CANN", "WebGpu")


def _read_providers(providers: Any) -> str | None:
    listed = providers if isinstance(providers, Sequence) else ()
    names = [each[0] if isinstance(each, tuple) and each else each for each in listed]
    return GPU if any(str(name).startswith(_ACCELERATED) for name in names) else None


def _size_of_shape(argument: Callable[[str], Any]) -> int:
    return math.prod(argument("shape")) * sys.modules["numpy"].dtype(argument("element_type")).itemsize


_PROVIDERS = {
    "providers": Argument("becomes the CPU's alone", _read_providers, lambda _: ["CPUExecutionProvider"], label="cuda"),
    "provider_options": along(None),
}
_PLACE = {"device_type": device("cpu", unset=None, follows=False), "device_id": along(0)}

RULES = [
    Rule("onnxruntime:InferenceSession", _PROVIDERS),
    Rule("onnxruntime:InferenceSession.set_providers", _PROVIDERS),
    Transfer(
        "onnxruntime:OrtValue.ortvalue_from_numpy",
        lambda argument: argument("numpy_obj").nbytes,
        # On the CPU the value would share the array's memory.
        numpy_obj=Argument("is copied", becomes=lambda array: array.copy()),
        **_PLACE,
    ),
    Transfer("onnxruntime:OrtValue.ortvalue_from_shape_and_type", _size_of_shape, **_PLACE),
    *(Transfer(f"onnxruntime:IOBinding.bind_{end}", lambda argument: None, **_PLACE) for end in ("input", "output")),
]
