"""Stands in for what paddle.utils.cpp_extension.load would compile from CUDA sources."""

from __future__ import annotations

import inspect
import re
from functools import partial
from types import ModuleType
from typing import Any

from ... import pickling
from ...accounting import policy
from .. import catalogue
from . import building, modules, recognition

_OPERATOR = re.compile(r"\bPD_BUILD_(?:STATIC_)?OP\s*\(\s*(\w+)")
_CPU_PATH = re.compile(r"\bis_cpu\s*\(|\bkCPU\b")


def load(cpp_extension: Any, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        arguments = inspect.signature(original).bind(*args, **kwargs).arguments
    except TypeError:
        return original(*args, **kwargs)
    api = f"paddle.utils.cpp_extension.load({arguments['name']})"
    if not (building.is_for_gpu(arguments) and policy.request("kernel", "paddle", api, "gpu", explicit=False)):
        return original(*args, **kwargs)
    sources = [recognition.read(file) for file in building.files(arguments)]
    # An operator with a CPU path of its own served CPU tensors before, wherever the toolkit could build it.
    if getattr(cpp_extension, "CUDA_HOME", None) and any(map(_CPU_PATH.search, sources)):
        try:
            return original(*args, **kwargs)
        except (RuntimeError, ImportError, OSError):
            pass
    building.fail_if_expected(api, arguments, catalogue.UNKNOWN)
    declared = [name for source in sources for name in _OPERATOR.findall(source)] + recognition.exports(sources)
    module, build = ModuleType(arguments["name"]), partial(cpp_extension.load, **arguments)
    modules.fill(module, catalogue.PADDLE_OPERATORS, declared, pickling.Call(build))
    return module
