"""Models train and predict on the CPU. `train` and the scikit-learn classes all go through `set_param`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..rules.vocabulary import GPU, Argument, Rule

NAME = "XGBoost"
FRAMEWORK = "xgboost"
TESTED = {"xgboost-cpu": ["3.2.0"]}

# The values that name a GPU, with those of the releases before 2.0.
_ON_CPU = {
    "cuda": "cpu",
    "gpu": "cpu",
    "gpu_hist": "hist",
    "gpu_exact": "exact",
    "gpu_predictor": "cpu_predictor",
    "gpu_coord_descent": "coord_descent",
    "grow_gpu_hist": "grow_quantile_histmaker",
}
_KEYS = ("device", "tree_method", "predictor", "updater")


def _value(value: Any) -> Any:
    return _ON_CPU.get(value.partition(":")[0], value) if isinstance(value, str) else value


def _pairs(params: Any) -> list[Any]:
    return list(params.items() if isinstance(params, Mapping) else params if isinstance(params, (list, tuple)) else ())


def _changed(params: Any) -> list[Any]:
    kept = ((key, value) for key, value in _pairs(params) if key != "gpu_id" or value is None or int(value) < 0)
    return [(key, _value(value) if key in _KEYS else value) for key, value in kept]


def _read(params: Any) -> str | None:
    pairs, changed = _pairs(params), _changed(params)
    return GPU if len(pairs) != len(changed) or any(old[1] is not new[1] for old, new in zip(pairs, changed)) else None


RULES = [
    Rule(
        "xgboost:Booster.set_param",
        params=Argument(
            "gets the CPU's `device`, `tree_method`, `predictor` and `updater`, and loses `gpu_id`",
            _read,
            lambda params: _changed(params) if _read(params) else params,
            label="cuda",
        ),
        value=Argument("likewise", lambda value: None if _value(value) is value else GPU, _value, label="cuda"),
    )
]
