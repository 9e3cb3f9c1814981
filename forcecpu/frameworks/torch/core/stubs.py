"""Puts stand-ins in the place of the functions of `torch.cuda` and its siblings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ....accounting import errors, policy
from ....introspection import frames
from ....patching.patches import Patches
from . import devices, first_request

StandIn = Callable[..., Any]


def device_modules() -> list[Any]:
    """The modules with `torch.cuda`'s interface. Each has only some of its names."""
    return [vars(torch)[name] for name in ("cuda", "accelerator", "xpu", "mps") if name in vars(torch)]


def device_type(module: Any) -> str:
    name = module.__name__.split(".")[1]
    return name if name in devices.GPU_TYPES else "cuda"


def requests(patches: Patches, module: Any, **stand_ins: StandIn) -> None:
    """For calls that need a GPU, and that strict mode therefore stops."""

    def report(api: str, args: Any, kwargs: Any) -> None:
        named = devices.gpu_name(args[0] if args else kwargs.get("device"))
        first_request.request("device", api, named or device_type(module))

    _serve(patches, module, stand_ins, report)


def questions(patches: Patches, module: Any, **stand_ins: StandIn) -> None:
    """For calls that only ask."""
    _serve(patches, module, stand_ins, lambda api, *_: policy.query("torch", api, device_type(module)))


def chores(patches: Patches, module: Any, **stand_ins: StandIn) -> None:
    """For housekeeping that portable programs do unconditionally, and that allocates nothing."""
    _serve(patches, module, stand_ins, lambda *_: None)


def refusals(patches: Patches, module: Any, hint: str, *names: str) -> None:
    """For what has no CPU equivalent."""

    def refusing(api: str) -> StandIn:
        def refuse(*args: Any, **kwargs: Any) -> None:
            raise errors.unsupported(api, hint)

        return refuse

    requests(patches, module, **{name: refusing(f"{module.__name__}.{name}") for name in names})


def replace_class(patches: Patches, module: Any, stand_in: type, name: str | None = None) -> None:
    """Swaps in a class that reports its own construction. In audit mode the real one stays, and is reported."""
    name = name or stand_in.__name__
    original = getattr(module, name, None)

    def report(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if not frames.called_by_framework():
            policy.request("device", "torch", f"{module.__name__}.{name}", device_type(module))
        return wrapped(*args, **kwargs)

    if original is not None and policy.redirecting:
        patches.set(module, name, stand_in, rebind=True)
    elif original is not None:
        patches.wrap(original, "__new__" if "__new__" in vars(original) else "__init__", report)


def refuse_class(patches: Patches, module: Any, name: str, hint: str) -> None:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise errors.unsupported(f"{module.__name__}.{name}", hint)

    if policy.redirecting and hasattr(module, name):
        patches.set(module, name, type(name, (), {"__new__": refuse, "create": staticmethod(refuse)}))


def nothing(*args: Any, **kwargs: Any) -> None:
    """The stand-in for a call that has no work to do on a CPU, where every operator has finished on return."""


def constant(value: object) -> StandIn:
    return lambda *args, **kwargs: value


def _serve(patches: Patches, module: Any, stand_ins: dict[str, StandIn], report: Callable[..., None]) -> None:
    def serving(api: str, stand_in: StandIn) -> Any:
        def wrapper(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
            if not frames.called_by_framework():
                report(api, args, kwargs)
            return (stand_in if policy.redirecting else wrapped)(*args, **kwargs)

        return wrapper

    for name, stand_in in stand_ins.items():
        patches.wrap(module, name, serving(f"{module.__name__}.{name}", stand_in), optional=True)
