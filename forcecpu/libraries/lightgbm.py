"""Models train on the CPU. The scikit-learn classes go through `train`."""

from __future__ import annotations

from typing import Any

from ..rules.vocabulary import CPU, GPU, Argument, Rule

NAME = "LightGBM"
FRAMEWORK = "lightgbm"
TESTED = {"lightgbm": ["4.7.0"]}

_KEYS = ("device_type", "device")


def _read(params: Any) -> str | None:
    names = {str(params[key]).lower() for key in _KEYS if key in params} if isinstance(params, dict) else set()
    return GPU if names & {"gpu", "cuda", "cuda_exp"} else CPU if "cpu" in names else None


def _on_cpu(params: dict[str, Any]) -> dict[str, Any]:
    return {key: "cpu" if key in _KEYS else value for key, value in params.items()}


_PARAMS = Argument('gets `"cpu"` for `device` and `device_type`', _read, _on_cpu, label="cuda")

RULES = [Rule(f"lightgbm:{name}", params=_PARAMS) for name in ("train", "cv", "Booster", "Dataset")]
