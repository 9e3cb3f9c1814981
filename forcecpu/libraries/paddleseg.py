"""PaddleSeg's scripts choose the device through `set_device`, after a survey of the machine that needs cuDNN."""

from __future__ import annotations

import types
from typing import Any

from ..rules.vocabulary import Replacement, Rule, to_cpu

NAME = "PaddleSeg"
FRAMEWORK = "paddle"
TESTED = {"paddleseg": ["2.8.0"]}


def _survey(original: Any, instance: None, args: Any, kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except TypeError:
        # cuDNN's version was None. Only this function sees the CPU build, so other threads are not misled.
        paddle = types.SimpleNamespace(**vars(original.__globals__["paddle"]))
        paddle.is_compiled_with_cuda = lambda: False
        return types.FunctionType(original.__code__, {**original.__globals__, "paddle": paddle})(*args, **kwargs)


RULES = [
    Rule("paddleseg.utils:set_device", device=to_cpu),
    Replacement("paddleseg.utils:get_sys_env", _survey, "answers as on a CPU build if cuDNN is missing", says=None),
]
