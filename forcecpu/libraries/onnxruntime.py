"""Sessions get the CPU provider, and values and bindings the CPU's memory.

The questions about providers get the truth, except in a GPU check, where that would stop the program.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..introspection import frames, handlers
from ..queries import answers
from ..rules.vocabulary import GPU, Argument, Replacement, Rule, Transfer, along, device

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


def _answering(target: str, gpu_answer: Callable[[Any], Any]) -> Replacement:
    def answer(original: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        truth = original(*args, **kwargs)
        if handlers.package(frames.caller()) == FRAMEWORK:
            return truth
        # An answer that is read ahead has to be hashable.
        cpu = tuple(truth) if isinstance(truth, list) else truth
        told = answers.pretend_if_required(FRAMEWORK, target.replace(":", "."), "cuda", cpu, gpu_answer(cpu))
        return type(truth)(told)

    return Replacement(target, answer, "names the GPU in a GPU check", says=None)


def _with_cuda(providers: Any) -> tuple[str, ...]:
    # TensorRT comes second, since a check may want CUDA to be the first.
    return tuple(dict.fromkeys(("CUDAExecutionProvider", "TensorrtExecutionProvider", *providers)))


_PROVIDERS = {
    "providers": Argument("becomes the CPU's alone", _read_providers, lambda _: ["CPUExecutionProvider"], label="cuda"),
    "provider_options": along(None),
}
_PLACE = {"device_type": device("cpu", unset=None, follows=False), "device_id": along(0)}

RULES = [
    Rule("onnxruntime:InferenceSession", _PROVIDERS),
    Rule("onnxruntime:InferenceSession.set_providers", _PROVIDERS),
    _answering("onnxruntime:InferenceSession.get_providers", _with_cuda),
    _answering("onnxruntime:get_available_providers", _with_cuda),
    _answering("onnxruntime:get_device", lambda truth: "GPU"),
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
