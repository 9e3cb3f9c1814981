"""Several GPUs become one process, with a warning, unless a launcher such as `torchrun` has started several."""

from __future__ import annotations

import os
from typing import Any

from ..compat import removesuffix
from ..rules.vocabulary import AUTO, CPU, GPU, Argument, Rule

NAME = "Lightning"
FRAMEWORK = "torch"
TESTED = {"lightning": ["2.6.6"], "pytorch-lightning": ["2.6.6"]}


def _read_accelerator(value: Any) -> str | None:
    name = value if isinstance(value, str) else removesuffix(type(value).__name__, "Accelerator")
    return {"gpu": GPU, "cuda": GPU, "mps": GPU, "cpu": CPU, "auto": AUTO}.get(name.lower())


def _read_devices(value: Any) -> str | None:
    """A count suits the CPU too. A list of indices, or -1 for all, can only mean GPUs."""
    return GPU if isinstance(value, (list, tuple)) or "," in str(value) or str(value) == "-1" else None


def _processes(value: Any) -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE") or 1)


def _fewer_batches(value: Any) -> str | None:
    indices = value if isinstance(value, (list, tuple)) else str(value).replace(",", " ").split()
    count = int(value) if str(value).isdecimal() else len(indices)
    if count <= _processes(value):
        return None
    return (
        f"one process runs in place of {count} GPUs, so each step sees 1 batch and not {count}."
        f" For the same steps, start the script with `forcecpu --exec torchrun --nproc-per-node {count}`."
    )


_ARGUMENTS = {
    "accelerator": Argument(
        'becomes `"cpu"`',
        _read_accelerator,
        lambda value: "cpu" if _read_accelerator(value) == GPU else value,
        follows=True,
    ),
    "devices": Argument("becomes `1`", _read_devices, _processes, when=(GPU,), label="cuda", caveat=_fewer_batches),
}

RULES = [
    Rule(target, _ARGUMENTS)
    for target in (
        "lightning.pytorch:Trainer",
        "lightning.fabric:Fabric",
        "pytorch_lightning:Trainer",
        "lightning_fabric:Fabric",
    )
]
