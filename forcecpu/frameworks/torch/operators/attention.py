"""Lets a program choose among CUDA's attention back ends, which all compute the same thing.

The CPU has a fused kernel, which obeys the "flash" switch and declines some inputs, and the "math" one. So the
program's choices are remembered and read back to it, while torch's own switches keep a kernel available.
"""

from __future__ import annotations

from typing import Any

import torch

from ....patching.patches import Patches
from ....queries import answers
from .. import compat
from ..core.triggers import first_request

_FUSED = ("flash", "mem_efficient", "cudnn")


def install(patches: Patches) -> None:
    # On a CUDA build some of these read the GPU's properties before they look at the tensors.
    for name in ("can_use_flash_attention", "can_use_efficient_attention", "can_use_cudnn_attention"):
        patches.wrap(torch.backends.cuda, name, _question(f"torch.backends.cuda.{name}"), optional=True)
    patches.on_import(
        "torch.nn.attention.flex_attention",
        lambda module: patches.wrap(module, "_validate_device", _allow_gradients, optional=True),
    )
    if compat.HAS_ATTENTION_SWITCHES:
        first_request.add(patches, _begin)


def _allow_gradients(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """FlexAttention refuses them on a CPU, although only its compiled form lacks them."""
    return wrapped(*(tensor.detach() for tensor in args), **kwargs) if first_request.fired else wrapped(*args, **kwargs)


def _question(api: str) -> Any:
    return lambda wrapped, _, args, kwargs: answers.available("torch", api, "cuda", lambda: wrapped(*args, **kwargs))


def _begin(patches: Patches) -> None:
    names = [name for name in (*_FUSED, "math") if hasattr(compat.C, f"_set_sdp_use_{name}")]
    setters = {name: getattr(compat.C, f"_set_sdp_use_{name}") for name in names}
    chosen = {name: getattr(compat.C, f"_get_{name}_sdp_enabled")() for name in names}

    def keep_available() -> None:
        setters["flash"](any(chosen.get(name) for name in _FUSED))
        setters["math"](any(chosen.values()))

    def stand_in(name: str) -> None:
        def choose(wrapped: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            wrapped(*args, **kwargs)
            chosen[name] = args[0]
            keep_available()

        patches.wrap(compat.C, f"_set_sdp_use_{name}", choose, rebind=False)
        patches.wrap(compat.C, f"_get_{name}_sdp_enabled", lambda *_: chosen[name], rebind=False)
        patches.on_undo(lambda: setters[name](chosen[name]))

    for name in names:
        stand_in(name)
    keep_available()
