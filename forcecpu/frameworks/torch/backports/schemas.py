"""What torch's own tables say about an operator, found by the name that Python calls it."""

from __future__ import annotations

import functools
import re

from .. import compat

# Python's special methods, without their underscores and the `r` or `i` of their other forms.
_SYMBOL = re.compile(r"__([ri]?)(add|sub|mul|truediv|div|floordiv|mod|pow|matmul|neg|pos|abs|eq|ne|lt|le|gt|ge)__")
_SPELLED = {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "pos": "positive"}
_VIEW = re.compile(r"Tensor\(\w\)")
# These move values or change a tensor's layout, which their schemas do not tell.
_MOVING = re.compile(
    r"(to|to_\w+|type_as|clone|copy|set|resize\w*|t|transpose|swap\w+|(un)?squeeze|detach|as_strided|rename|split\w*"
    r"|requires_grad|(broadcast|atleast|align|unsafe)_\w+|meshgrid|empty\w*|zeros\w*|zero|ones\w*|new_\w+|nextafter"
    r"|_?sparse_coo\w+|_?coalesced?|_?indices|_?values|_?un(squeeze|flatten)\w*|(as_)?tensor|pin_memory)_?"
)
PICKING = ("__getitem__", "embedding", "index_select", "gather")


def operator_name(name: str) -> str:
    symbol = _SYMBOL.fullmatch(name)
    if symbol is None:
        return name
    form, operator = symbol[1], _SPELLED.get(symbol[2], symbol[2])
    # torch computes `1 / x` as a reciprocal, which autocast widens.
    return "reciprocal" if (form, operator) == ("r", "div") else operator + "_" * (form == "i")


@functools.lru_cache(maxsize=None)
def computes(name: str) -> bool:
    """Whether the operator makes new values from those of tensors, and so is no view, copy or question."""
    results = [str(schema).rpartition(") -> ")[2] for schema in compat.schemas_of(_qualified(name))]
    if name not in PICKING and (_MOVING.fullmatch(name) or any(_VIEW.search(result) for result in results)):
        return False
    is_listed = name in ("equal", "allclose", *PICKING) or name.startswith("_foreach")
    return is_listed or any("Tensor" in result for result in results)


def has_gpu_autocast(name: str) -> bool:
    overloads = {f"{schema.name}.{schema.overload_name}".rstrip(".") for schema in compat.schemas_of(_qualified(name))}
    return any(compat.GPU_AUTOCAST_KERNEL.search(compat.describe_kernels(overload)) for overload in overloads)


def _qualified(name: str) -> str:
    return name if "::" in name else f"aten::{name}"
