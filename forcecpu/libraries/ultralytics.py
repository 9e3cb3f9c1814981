"""Ultralytics checks the GPUs itself before it asks torch. Its `device=-1` means the idlest GPU, not the CPU."""

from __future__ import annotations

from typing import Any

from ..rules.vocabulary import AUTO, GPU, Argument, Rule, read_device

NAME = "Ultralytics"
FRAMEWORK = "torch"
TESTED = {"ultralytics": ["8.4.190"]}


def _device(unset: str | None) -> Argument:
    def says(value: Any) -> str | None:
        if str(value) == "intel:cpu":
            return None
        return GPU if "-1" in str(value) else read_device(value, unset)

    return Argument('becomes `"cpu"`', says, lambda value: "cpu" if says(value) == GPU else value, follows=True)


RULES = [
    # These may run once a frame. A default is chosen, and logged, in select_device.
    *(
        Rule(f"ultralytics.engine.model:Model.{method}", device=_device(unset=None))
        for method in ("__call__", "predict", "track", "embed", "val", "train", "tune", "export", "benchmark")
    ),
    Rule("ultralytics.utils.torch_utils:select_device", device=_device(unset=AUTO)),
]
