"""`cv2.dnn` runs its networks on the CPU, whichever GPU back end or target it is given."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .. import isolation
from ..accounting import policy
from ..patching.patches import Patches

# For each method: the constant for the CPU, and the device that each GPU's constant is logged as.
_METHODS = {
    "setPreferableBackend": ("DNN_BACKEND_OPENCV", {"DNN_BACKEND_CUDA": "cuda", "DNN_BACKEND_VKCOM": "vulkan"}),
    "setPreferableTarget": (
        "DNN_TARGET_CPU",
        {
            **dict.fromkeys(("DNN_TARGET_CUDA", "DNN_TARGET_CUDA_FP16"), "cuda"),
            **dict.fromkeys(("DNN_TARGET_OPENCL", "DNN_TARGET_OPENCL_FP16"), "opencl"),
            "DNN_TARGET_VULKAN": "vulkan",
        },
    ),
}


def install(patches: Patches, cv2: Any) -> None:
    # The package imports its compiled module under its own name, so this runs for both.
    for name in ("dnn_Net", "dnn_Model"):
        cls = getattr(cv2, name, None)
        for method in _METHODS:
            if cls is not None and method in vars(cls) and (id(cls), method) not in patches.applied:
                _patch(patches, cls, method, partial(_preferring, cv2.dnn, f"cv2.{name.replace('_', '.')}", method))
    if hasattr(getattr(cv2, "cuda", None), "getCudaEnabledDeviceCount"):
        patches.around(cv2.cuda, "getCudaEnabledDeviceCount", _counting, rebind=False)


def _patch(patches: Patches, cls: type, method: str, make: Callable[[Any], Any]) -> None:
    with isolation.View():
        from ..patching import c_types
    c_types.patch_methods(patches, cls, **{method: make(vars(cls)[method])})


def _preferring(dnn: Any, owner: str, method: str, original: Callable[..., Any]) -> Callable[..., Any]:
    cpu, gpus = _METHODS[method]
    devices = {getattr(dnn, name): device for name, device in gpus.items() if hasattr(dnn, name)}

    def prefer(net: Any, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        device = next((device for value, device in devices.items() if given == [value]), None)
        if device is not None and policy.request("device", "opencv", f"{owner}.{method}", device):
            return original(net, getattr(dnn, cpu))
        return original(net, *args, **kwargs)

    return prefer


def _counting(original: Callable[[], int]) -> Callable[[], int]:
    def count() -> int:
        with isolation.View():
            from ..queries import answers
        truth = original()
        return answers.pretend_if_required("opencv", "cv2.cuda.getCudaEnabledDeviceCount", "cuda", truth, max(truth, 1))

    return count
