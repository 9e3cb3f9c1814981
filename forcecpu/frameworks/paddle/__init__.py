"""Redirects Paddle's routes to a GPU. A tensor "on the GPU" is a CPU tensor that `core.placement` says is there."""

from __future__ import annotations

import warnings
from typing import Any

from ..._startup.bootstrap._forcecpu_old_paddle import expect_paddle
from ...accounting import memory
from ..common import host
from .core.state import state

# Patches that wait for a trigger run in this order too. Where no reason is given, the order does not matter.
STEPS = (
    # Places come first, because taking over the default place makes one.
    *("core.places", "core.default_place", "tensors.factories", "tensors.legacy_factories", "tensors.transfers"),
    *("tensors.loaders", "tensors.questions", "tensors.gradients", "runtime.memory", "runtime.profiling"),
    *("tensors.feeds", "compilers.parallel_executor", "precision.refusals"),
    *("compilers.static", "compilers.jit", "inference.config", "runtime.availability", "runtime.streams"),
    *("runtime.graphs", "runtime.flags", "precision.amp", "precision.master_gradients", "operators.attention"),
    *("operators.fused", "operators.sparse", "operators.class_scores", "operators.cpu_kernel_fixes"),
    *("distributed.groups", "distributed.collectives", "distributed.sync_batch_norm", "distributed.half_all_reduce"),
    "distributed.launch",
    # After the other patches of operators that draw.
    "runtime.random",
    # After every patch of an operator. Its wrapper goes round them all, and at once if tensors already need it.
    *("core.interception", "precision.half"),
    # Round the wrapper of all operators, which they set off.
    *("runtime.measuring", "inference.measuring"),
    # Last, because it copies the patches of paddle.device.
    "compat",
)

# It stands here because an older release could not import `compat`.
OLDEST = (2, 1)


def applies(step: str) -> bool:
    from . import compat

    return memory.is_wanted() if step.endswith(".measuring") else compat.needs(step)


def prepare() -> None:
    """Runs just before Paddle is imported with the GPU hidden."""
    state.imported_hidden = True
    host.note_thread_setting()
    expect_paddle()
    # A GPU build says this only because we hid the GPU.
    warnings.filterwarnings("ignore", "You are using .* version Paddle, but your .* device is not set properly")


def has_seen_gpu(paddle: Any) -> bool:
    """A GPU build looks as soon as it is imported."""
    return bool(getattr(paddle.is_compiled_with_cuda, "__wrapped__", paddle.is_compiled_with_cuda)())
