"""Wraps the operators that are methods of a tensor."""

from __future__ import annotations

import re
from functools import partial
from types import FunctionType
from typing import Any

from ....patching import c_types, names
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..core import overrides, placement, tracking
from ..core.placement import Tensor
from ..core.triggers import first_request
from . import calls, schemas

# The special methods that give tensors, besides those of arithmetic.
_SPECIAL = re.compile(r"__(getitem|reversed|invert|[ri]?(and|or|xor|lshift|rshift))__")
# These give no tensor, and tracking itself calls some of them.
_PLAIN = re.compile(r"_?storage\w*|is_\w+|has_\w+|tolist|ndimension|as_subclass")


@first_request.defers
def install(patches: Patches) -> None:
    for name in dir(Tensor):
        member = names.lookup(Tensor, name)
        is_method = type(member) in (FunctionType, type(compat.TensorBase.add), type(compat.TensorBase.__getitem__))
        if is_method and _is_operator(name) and (id(Tensor), name) not in patches.applied:
            overrides.patch_method(patches, name, partial(_method, name))
    for kind in placement.tensor_classes():
        # Or `torch.tensor` and NumPy would take a tensor for a list.
        c_types.clear_sequence_item(kind)
    for name in ("grad", "_grad"):
        _track_gradient(patches, name)


def _is_operator(name: str) -> bool:
    if name.startswith("__"):
        return schemas.operator_name(name) != name or bool(_SPECIAL.fullmatch(name))
    return name not in tracking.FACTS and not _PLAIN.fullmatch(name)


def _method(name: str, original: Function) -> Function:
    call = calls.caller(name, original)

    def method(*args: Any, **kwargs: Any) -> Any:
        return call(args, kwargs)

    return method


def _track_gradient(patches: Patches, name: str) -> None:
    original = getattr(Tensor, name)
    read = calls.caller(name, original.__get__)
    overrides.patch_property(patches, name, lambda _: lambda tensor: read((tensor,), {}), writable=True)
