"""Where each tensor would be: on the host, or on the GPU with a given index. All are really on the CPU.

Most programs keep nearly everything on one device. Only the other tensors are listed, so that operators need no
watching until there is one. These are facts about the program's tensors, and they outlast an activation.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import paddle

from ...common import trees
from .. import compat
from .state import first_request, wrap_all_operators

Tensor = paddle.Tensor
tensors_in = partial(trees.find, Tensor)

# A GPU's placement is its index. An operator runs on the greatest of its inputs' placements.
NOWHERE, HOST, UNDECIDED, PINNED = range(-4, 0)
"""UNDECIDED is a CPU build's default until the program shows, by a request, that it was written for a GPU build."""


class _Mark(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("key", "placement")
    key: int
    placement: int


default = UNDECIDED
"""The placement of every tensor that is not listed."""
current = UNDECIDED
"""The placement of Paddle's default place, where new tensors land."""
off_default: dict[int, _Mark] = {}
_families: dict[int, dict[int, Any]] = {}
holds_half = False
borrows_memory = False
"""Whether a tensor has been made on memory that Paddle did not allocate."""
observer: Callable[[Any, int], None] | None = None
"""Is told of each tensor that is given a placement."""


def of(tensor: Any) -> int:
    mark = off_default.get(id(tensor))
    return default if mark is None else mark.placement


def on_gpu(tensor: Any) -> bool:
    return of(tensor) >= 0


def put(tensor: Any, placement: int, follow: bool = True) -> None:
    """Without `follow`, the tensor's results may pass for the default device's until operators are watched."""
    key = id(tensor)
    if placement == default:
        off_default.pop(key, None)
    else:
        if follow and not wrap_all_operators.fired:
            wrap_all_operators.fire()
        mark = _Mark(tensor, _strike_off)
        mark.key, mark.placement = key, placement
        off_default[key] = mark
    if observer is not None:
        observer(tensor, placement)


def _strike_off(mark: _Mark, pop: Callable[..., Any] = off_default.pop) -> None:
    pop(mark.key, None)


def relate(source: Any, twin: Any) -> None:
    """Notes that two Python objects are one tensor underneath, as after `detach()`."""
    family = _families.get(id(source), {})
    for tensor in (source, twin):
        if id(tensor) not in family:
            _families[id(tensor)] = family
            family[id(tensor)] = weakref.ref(tensor, partial(_leave, family, id(tensor)))


def _leave(family: dict[int, Any], key: int, _: Any, pop: Callable[..., Any] = _families.pop) -> None:
    family.pop(key, None)
    pop(key, None)


def move(tensor: Any, placement: int) -> None:
    """For a tensor whose memory has been replaced, which is then replaced for its twins too."""
    for twin in (tensor, *(ref() for ref in list(_families.get(id(tensor), {}).values()))):
        if twin is tensor or (twin is not None and compat.are_one_tensor(twin, tensor)):
            put(twin, placement)


def decide(placement: int) -> None:
    """Says where the UNDECIDED tensors are."""
    global default, current
    default, current = (placement if value == UNDECIDED else value for value in (default, current))


def expect(placement: int) -> None:
    """New tensors land here from now on. It becomes the default too, unless tensors would seem to move with it."""
    global default, current
    current = placement
    if placement != default != UNDECIDED:
        if off_default or borrows_memory or may_hold_tensors():
            wrap_all_operators.fire()
        else:
            default = placement


def may_hold_tensors() -> bool:
    # A tensor that is made on a GPU is a request.
    return bool(compat.allocated()) if compat.COUNTS_HOST_MEMORY else first_request.fired or default < 0


def among(values: Iterable[Any]) -> int:
    """The greatest placement of the tensors in `values`, or NOWHERE."""
    greatest = NOWHERE
    for value in values:
        if isinstance(value, Tensor):
            mark = off_default.get(id(value))
            placement = default if mark is None else mark.placement
        elif type(value) in (list, tuple, dict):
            placement = among(value.values() if type(value) is dict else value)
        else:
            continue
        if placement > greatest:
            greatest = placement
    return greatest


def of_operator(inputs: Iterable[Any]) -> int:
    """Where an operator runs. Paddle computes with pinned memory on the GPU, and old ones on the default device."""
    placement = NOWHERE if compat.ONLY_LEGACY_OPS else among(inputs)
    return current if placement == NOWHERE else max(current, 0) if placement == PINNED else placement


def pass_on(inputs: Sequence[Any], result: Any) -> None:
    """Places an operator's results. What it changed in place stays where it was."""
    placement = of_operator(inputs)
    if placement == default and observer is None:
        return
    if type(result) is Tensor and id(result) not in map(id, inputs):
        return put(result, placement)
    sources = set(map(id, tensors_in(inputs)))
    for tensor in tensors_in((result,)):
        if id(tensor) not in sources:
            put(tensor, placement)


def size_of(tensor: Any) -> int:
    if not compat.is_initialized(tensor):
        return 0
    if compat.is_sparse(tensor):
        return size_of(tensor.values())
    return compat.numel(tensor) * compat.element_size(tensor)


def size_as(shape: Any, dtype: Any) -> int | None:
    """The size of a tensor that is yet to be made, if its shape is known."""
    if not all(hasattr(length, "__index__") and not hasattr(length, "get_defining_op") for length in shape):
        return None
    name = compat.base.data_feeder.convert_dtype(dtype or paddle.get_default_dtype())
    bits = "".join(filter(str.isdigit, name.partition("_")[0])) or "8"
    return math.prod(map(int, shape)) * int(bits) // 8
