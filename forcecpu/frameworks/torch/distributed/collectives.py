"""The collectives that nccl has and gloo, depending on the version, lacks. Gloo is always tried first."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ....patching.patches import Patches
from .. import compat
from ..core.triggers import first_request

_COMBINE = {"SUM": torch.add, "AVG": torch.add, "PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum}


class _Finished:
    """The handle of an asynchronous call that was done at once."""

    def __init__(self, result: Any) -> None:
        self._future = torch.futures.Future()
        self._future.set_result([result])

    def wait(self, timeout: Any = None) -> bool:
        return True

    is_completed = wait

    def get_future(self) -> Any:
        return self._future


@first_request.defers
def install(patches: Patches) -> None:
    emulations: dict[str, Callable[..., None]] = {
        "all_reduce": lambda group, op, tensor: _fill([tensor], [_reduced(tensor, op, group)]),
        "reduce": _reduce,
        "all_gather": lambda group, op, outputs, tensor: _fill(outputs, _from_all(tensor, group)),
        "reduce_scatter": _reduce_scatter,
        "all_to_all": _all_to_all,
        **dict.fromkeys(("all_gather_into_tensor", "all_gather_single"), _all_gather_single),
        **dict.fromkeys(("reduce_scatter_tensor", "reduce_scatter_single"), _reduce_scatter_single),
    }
    for name, emulation in emulations.items():
        patches.wrap(dist, name, functools.partial(_with_fallback, emulation), optional=True)


def _with_fallback(emulate: Callable[..., None], wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    try:
        return wrapped(*args, **kwargs)
    except (RuntimeError, ValueError) as error:
        if not compat.GLOO_REFUSAL.search(str(error)):
            raise
    bound = inspect.signature(wrapped).bind(*args, **kwargs)
    bound.apply_defaults()
    given = dict(bound.arguments)
    asynchronous = given.pop("async_op")
    group, op = given.pop("group"), given.pop("op", None)
    with torch.no_grad():
        emulate(group, op, *given.values())
    return _Finished(next(iter(given.values()))) if asynchronous else None


def _from_all(value: Any, group: Any) -> list[Any]:
    gathered = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, value.detach() if isinstance(value, torch.Tensor) else value, group=group)
    return gathered


def _reduced(tensor: Any, op: Any, group: Any) -> Any:
    name = next((name for name in _COMBINE if op == getattr(dist.ReduceOp, name, None)), None)
    if name is None:
        raise RuntimeError(f"gloo cannot reduce {tensor.dtype} with {op}")
    parts = _from_all(tensor, group)
    total = functools.reduce(_COMBINE[name], parts)
    return total / len(parts) if name == "AVG" else total


def _fill(outputs: Any, values: Any) -> None:
    if len(outputs) != len(values):
        raise ValueError(f"expected {len(values)} output tensors, one for each rank, but got {len(outputs)}")
    for output, value in zip(outputs, values):
        output.copy_(value.reshape(output.shape))


def _reduce(group: Any, op: Any, tensor: Any, dst: int | None, group_dst: int | None = None) -> None:
    total = _reduced(tensor, op, group)
    if dst == dist.get_rank() or group_dst == dist.get_rank(group):
        _fill([tensor], [total])


def _all_gather_single(group: Any, op: Any, output: Any, tensor: Any) -> None:
    _fill([output], [torch.stack(_from_all(tensor, group))])


def _reduce_scatter(group: Any, op: Any, output: Any, inputs: Any) -> None:
    _fill([output], [[_reduced(tensor, op, group) for tensor in inputs][dist.get_rank(group)]])


def _reduce_scatter_single(group: Any, op: Any, output: Any, tensor: Any) -> None:
    _fill([output], [_reduced(tensor, op, group).reshape(dist.get_world_size(group), -1)[dist.get_rank(group)]])


def _all_to_all(group: Any, op: Any, outputs: Any, inputs: Any) -> None:
    sent = _from_all([tensor.detach() for tensor in inputs], group)
    _fill(outputs, [tensors[dist.get_rank(group)] for tensors in sent])
