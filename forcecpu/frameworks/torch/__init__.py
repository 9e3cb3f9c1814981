"""Redirects torch's routes to a GPU. A tensor "on the GPU" is a CPU tensor whose storage carries a mark."""

from __future__ import annotations

from typing import Any

from ...accounting import memory

# Patches that wait for a trigger run in this order too. Where no reason is given, the order does not matter.
STEPS = (
    # First, because TorchScript's table of built-ins has to be made from the originals, and told of every patch.
    "compilers.dynamo",
    "compilers.compiled_calls",
    # Before the patches that go round these.
    *("backports.functions", "backports.whole_calls"),
    "core.placement",
    *("tensors.transfers", "tensors.conversions", "tensors.modules", "tensors.sequential", "tensors.gradients"),
    *("tensors.legacy", "tensors.pinned", "tensors.defaults", "tensors.factories", "tensors.factory_kernels"),
    *("tensors.device_properties", "tensors.device_objects", "tensors.checkpoints", "tensors.saved_placement"),
    *("tensors.generators", "tensors.random"),
    *("runtime.availability", "runtime.device_api", "runtime.memory", "runtime.streams", "runtime.graphs"),
    *("runtime.classes", "runtime.profiling", "runtime.threads", "compilers.torchscript", "distributed.data_parallel"),
    *("distributed.groups", "distributed.sync_batch_norm", "distributed.collectives", "operators.optimizers"),
    *("operators.cudnn", "operators.cuda_only", "operators.unpivoted", "operators.attention"),
    "runtime.visible_devices",
    *("operators.long_sums", "operators.softmax", "operators.normalization", "operators.half_sums"),
    *("operators.drivers", "distributed.comm"),
    "precision.float32_compute",
    # After the other kernels, because it takes every operator that they have left.
    "precision.missing_kernels",
    *("precision.casting", "precision.scaler_kernels", "precision.scaler"),
    # Last, because a default dtype of half, or a region that is open at the first request, needs those kernels at once.
    *("core.triggers", "precision.autocast"),
    # After every rule and patch that the mode relies on.
    "core.tracking",
    # After the other patches of tensors' methods, which it leaves alone, and after the rules for the originals.
    "backports.methods",
    # Round the patches of modules.
    *("runtime.measuring", "compilers.measuring"),
)

# It stands here because an older release could not import `compat`.
OLDEST = (1, 7)

# These put kernels into the dispatcher. Where torch cannot take them, `backports` does their work.
_KERNELS = (
    *("tensors.factory_kernels", "operators.cuda_only", "operators.unpivoted", "operators.long_sums"),
    *("operators.softmax", "operators.normalization", "operators.half_sums", "operators.drivers"),
    *("precision.float32_compute", "precision.missing_kernels", "precision.casting"),
)


def applies(step: str) -> bool:
    from . import compat

    if step.endswith(".measuring"):
        return memory.is_wanted()
    return not step.startswith("backports.") if compat.HAS_MODES else step not in _KERNELS


def has_seen_gpu(torch: Any) -> bool:
    """torch looks at first use, and its cached count says what it saw."""
    from . import compat

    return bool(compat.gpu_count())
