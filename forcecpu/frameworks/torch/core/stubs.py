"""Stand-ins for the functions and classes of `torch.cuda` and its siblings."""

from __future__ import annotations

from typing import Any

import torch

from ....accounting import policy
from ....introspection import frames
from ....patching.patches import Patches
from ...common import stubs
from . import devices, triggers


class Stubs(stubs.Stubs):
    framework = "torch"

    def __init__(self, patches: Patches, module: Any) -> None:
        kind = f"{module.__name__}.".split(".")[1]
        super().__init__(patches, module, kind if kind in devices.GPU_TYPES else "cuda")

    def ask(self, kind: str, api: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        named = devices.gpu_name(args[0] if args else kwargs.get("device"))
        return triggers.request(kind, api, named or self.device)

    def replace_classes(self, **stand_ins: type) -> None:
        """Swaps in classes that report their own construction. Only a hidden GPU allows that."""
        for name in filter(vars(self.module).__contains__, stand_ins):
            self.patches.set(self.module, name, stand_ins[name], rebind=True)

    def refuse_class(self, name: str, hint: str) -> None:
        refuse = stubs.refusing(f"{self.module.__name__}.{name}", hint)
        if hasattr(self.module, name):
            self.patches.set(self.module, name, type(name, (), {"__new__": refuse, "create": staticmethod(refuse)}))

    def report_classes(self, *names: str) -> None:
        """With the GPU visible the real classes stay, and only their construction is reported."""

        def reporting(api: str) -> Any:
            def report(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
                if not frames.called_by_framework():
                    policy.request("device", "torch", api, self.device)
                return wrapped(*args, **kwargs)

            return report

        for name in filter(vars(self.module).__contains__, names):
            real = getattr(self.module, name)
            method = "__new__" if "__new__" in vars(real) else "__init__"
            self.patches.wrap(real, method, reporting(f"{self.module.__name__}.{name}"))


def device_stubs(patches: Patches) -> list[Stubs]:
    """One for each module with `torch.cuda`'s interface. Each has only some of its names."""
    return [Stubs(patches, vars(torch)[name]) for name in ("cuda", "accelerator", "xpu", "mps") if name in vars(torch)]
