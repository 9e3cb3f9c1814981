"""The runtime's classes. With the GPU hidden they are replaced, and otherwise only their construction is reported."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ....accounting import policy
from ....introspection import frames
from ....patching.patches import Patches
from ...common.stubs import refusing
from ..core.stubs import device_stubs
from . import graphs, memory, streams

_STAND_INS = {
    **{cls.__name__: cls for cls in (streams.Stream, streams.Event, memory.MemPool, graphs.graph)},
    **dict.fromkeys(("CUDAGraph", "XPUGraph", "Graph"), graphs.CUDAGraph),
}
_HINTS = {
    "CUDAPluggableAllocator": "Remove it: tensors are in host memory.",
    "ExternalStream": streams.NO_POINTERS,
    "GreenContext": "Limit the cores with torch.set_num_threads instead.",
}


def install_hidden(patches: Patches) -> None:
    patches.set(torch.cuda, "StreamContext", streams.StreamContext)
    for module in (stubs.module for stubs in device_stubs(patches)):
        for name in _STAND_INS.keys() & vars(module).keys():
            patches.set(module, name, _STAND_INS[name], rebind=True)
        for name in _HINTS.keys() & vars(module).keys():
            refuse = refusing(f"{module.__name__}.{name}", _HINTS[name])
            patches.set(module, name, type(name, (), {"__new__": refuse, "create": staticmethod(refuse)}))


def install_visible(patches: Patches) -> None:
    for stubs in device_stubs(patches):
        for name in _STAND_INS.keys() & vars(stubs.module).keys():
            real = getattr(stubs.module, name)
            report = partial(_report, f"{stubs.module.__name__}.{name}", stubs.device)
            patches.wrap(real, "__new__" if "__new__" in vars(real) else "__init__", report)


def _report(api: str, device: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if not frames.called_by_framework():
        policy.request("device", "torch", api, device)
    return wrapped(*args, **kwargs)
