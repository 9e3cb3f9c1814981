"""Recognises a constructor's GPU switches by their names and defaults, and knows the CPU's value for them."""

from __future__ import annotations

import re
import sys
from enum import Enum
from functools import lru_cache
from typing import Any, Dict, Optional, Tuple

from . import scope
from .arguments import CPU, GPU, GPU_NAME
from .classes import CONSTRUCTORS, fields_of, keywords_of, layers_of, parameters_of

REQUIRED: Any = object()
"""The default of a parameter that has none."""
# By name, the default and the position.
_Found = Dict[str, Tuple[Any, Optional[int]]]

# Names are matched in lower case, without underscores.
_KINDS = {
    "gpu switch": "(use|using|with|enable|is|on|runon)(gpus?|cuda)|(gpu|cuda)(enabled|mode)",
    # True or False, or else an index.
    "gpu": "gpu|cuda",
    "cpu switch": "(use|using|force|on|runon|only)cpu|cpu(only|mode)?|(no|disable|without)(gpus?|cuda)",
    "device": "device|device(type|name|str|map)|accelerator|place",
    "index": "(gpu|cuda|device)(id|idx|index)|(gpu|cuda)device",
    "count": "(n|num)gpus?|gpu(num|count)",
    # Such as `offload_device`, which is about one part and so says nothing for the rest.
    "part's device": "[a-z]+device|maplocation",
}


class Switch:
    """One parameter. `position` counts from the first after `self`, and is None for a keyword-only one."""

    def __init__(self, name: str, kind: str, default: Any, position: int | None = None) -> None:
        self.name, self.kind, self.default, self.position = name, kind, default, position
        # `use_gpu=None` is the GPU, if there is one.
        self.by_default = GPU if default is None and kind == "gpu switch" else self.says(default)
        self.on_cpu = _value_for_cpu(self) if self.by_default == GPU else None
        """What takes the default's place, or None if that is not certain."""
        # `Buffer(device="cpu")` is ordinary in a program on the GPU, unless a buffer would have been on the GPU.
        takes_gpu = self.by_default == GPU or (isinstance(default, str) and default == "auto")
        self.follows = takes_gpu if kind == "device" else kind != "part's device"
        """Whether its being on the CPU ends follow mode's wait."""

    def says(self, value: Any) -> str | None:
        kind = self.kind
        if type(value) is bool:
            return None if not kind.endswith(("switch", "gpu")) else CPU if value == (kind == "cpu switch") else GPU
        if type(value) is str and value == "-1" and kind != "part's device":
            value = -1
        if type(value) is not int:
            said = None if kind.endswith("switch") or kind == "count" else _device_in(value)
            return None if said == CPU and kind == "part's device" else said
        if kind == "gpu switch" or (kind == "gpu" and type(self.default) is bool):
            return GPU if value > 0 else CPU
        if kind == "count":
            return GPU if value else CPU
        # `cpu=1` is a number of cores.
        return None if kind in ("cpu switch", "part's device") else GPU if value >= 0 else CPU

    def is_number(self, value: Any) -> bool:
        """Whether the value says which GPUs or how many, and not whether to use one."""
        is_switch = self.kind == "gpu switch" or type(self.default) is bool
        return type(value) is int and not is_switch

    @property
    def needs_watching(self) -> bool:
        """A plain `device=None` is not wrapped: nearly every layer has one, and its frame shows what it was given."""
        if self.kind == "part's device":
            return self.on_cpu is not None
        if self.kind in ("index", "count"):
            return self.by_default == GPU
        return self.follows or self.by_default == CPU


def verdict(passed: dict[Switch, Any]) -> str | None:
    """What the values that were passed say together. An index or a count does not take back `use_gpu=False`."""
    said = [(switch.says(value), switch.is_number(value)) for switch, value in passed.items()]
    return GPU if (GPU, False) in said else CPU if any(says == CPU for says, _ in said) else None


def defaults_of(function: Any) -> dict[str, Any]:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    return {**dict(zip(positional[::-1], (function.__defaults__ or ())[::-1])), **(function.__kwdefaults__ or {})}


def has_switches(cls: type) -> bool:
    functions = (function for method in CONSTRUCTORS for function in layers_of(vars(cls).get(method))[-1:])
    return any(map(parameter_switches, functions)) or bool(field_switches(fields_of(cls)))


def parameter_switches(function: Any) -> list[Switch]:
    """Those of a constructor. Empty if none of them needs watching."""
    code, known = function.__code__, defaults_of(function)
    # The default of a name in `**kwargs` is somewhere in the body, so it is only heard.
    found: _Found = {name: (REQUIRED, None) for name in keywords_of(code) if kind_of(name) == "gpu switch"}
    for position, name in enumerate(parameters_of(code)[1:]):
        found[name] = (known.get(name, REQUIRED), position if position + 1 < code.co_argcount else None)
    return _switches(found)


def field_switches(fields: dict[str, Any]) -> list[Switch]:
    """Those of a pydantic model. A field with an alias is not passed by its name."""
    return _switches({name: (field.default, None) for name, field in fields.items() if field.validation_alias is None})


def _switches(found: _Found) -> list[Switch]:
    switches = [Switch(name, kind, *facts) for name, facts in found.items() if (kind := kind_of(name))]
    # Both being on, as in a profiler's `cpu=True, cuda=True`, is no choice between them.
    if any(each.kind in ("gpu", "gpu switch") for each in switches):
        switches = [each for each in switches if each.kind != "cpu switch" or each.default is False]
    return switches if any(each.needs_watching for each in switches) else []


@lru_cache(maxsize=4096)
def kind_of(name: str) -> str | None:
    plain = name.lower().replace("_", "")
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, plain)), None)


def _device_in(value: Any) -> str | None:
    """Reads only names and the frameworks' objects, so that none of the program's code runs."""
    if any(stands_for_gpu(value) for stands_for_gpu in scope.state.stands_for_gpu.values()):
        return GPU
    kind = type(value)
    if kind.__name__.endswith("Place"):
        return {"CPUPlace": CPU, "CUDAPlace": GPU, "StandInPlace": GPU}.get(kind.__name__)
    if issubclass(kind, Enum):
        name = str(value._name_)
    elif issubclass(kind, str) or (kind.__name__, kind.__module__) == ("device", "torch"):
        name = str(value)
    else:
        return None
    return GPU if GPU_NAME.fullmatch(name) else CPU if name.lower().partition(":")[0] == "cpu" else None


def _value_for_cpu(switch: Switch) -> Any:
    default, kind = switch.default, type(switch.default)
    if kind is bool or default is None:
        return default is False
    # For an index, one library wants -1, another None and a third "cpu". A count may be a divisor.
    if kind is int or not switch.kind.endswith("device"):
        return 0 if kind is int and switch.kind == "gpu switch" else None
    if issubclass(kind, Enum):
        return next((member for member in kind if member._name_.lower() == "cpu"), None)
    if issubclass(kind, str):
        return "CPU" if default.isupper() else "cpu"
    return sys.modules["paddle"].CPUPlace() if kind.__name__.endswith("Place") else kind("cpu")
