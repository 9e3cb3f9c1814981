"""Moves tensors among several GPUs: `torch.cuda.comm`, and the autograd functions that `DataParallel` builds on it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch.nn.parallel import _functions, comm

from ....patching.patches import Patches
from ...common.stubs import Function, instead
from ..core import placement
from ..core.devices import Placement, gpus, index_of, is_host
from ..core.stubs import Stubs
from ..core.triggers import request
from ..tensors import transfers


def install(patches: Patches) -> None:
    Stubs(patches, comm).requests(
        broadcast=_broadcast,
        broadcast_coalesced=_broadcast_coalesced,
        reduce_add=_reduce_add,
        reduce_add_coalesced=_reduce_add_coalesced,
        scatter=_scatter,
        gather=_gather,
    )
    primitives: dict[str, Function] = {
        "Scatter": lambda targets, sizes, dim, tensor: _scatter(tensor, targets, sizes, dim),
        "Gather": _gather_outputs,
        "Broadcast": _broadcast_parameters,
        "ReduceAddCoalesced": lambda to, count, *tensors: tuple(
            _reduce_add(tensors[n::count], to) for n in range(count)
        ),
    }
    # Written with ordinary operators, these need no backward of their own.
    for name, primitive in primitives.items():
        patches.redirect(getattr(_functions, name), "apply", instead(primitive))


def _placement(device: Any) -> Placement:
    return False if is_host(device) or index_of(device) < 0 else gpus[index_of(device)]


def _account(name: str, tensors: Sequence[Any], where: Placement) -> None:
    """One record for all that has to travel."""
    sizes = [placement.size_of(tensor) or 0 for tensor in tensors if placement.of(tensor) is not where]
    if where and sizes:
        request("allocation", f"torch.nn.parallel.{name}", f"cuda:{where.index}", sum(sizes))


def _move(name: str, tensors: Sequence[Any], where: Placement) -> list[Any]:
    _account(name, tensors, where)
    return [tensor if placement.of(tensor) is where else transfers.copy_to(tensor, where) for tensor in tensors]


def _fill(name: str, parts: Sequence[Any], out: Sequence[Any]) -> tuple[Any, ...]:
    for part, target in zip(parts, out):
        _account(name, [part], placement.of(target))
    return tuple(target.copy_(part) for part, target in zip(parts, out))


def _broadcast(tensor: Any, devices: Any = None, *, out: Any = None) -> tuple[Any, ...]:
    if out is not None:
        return _fill("comm.broadcast", [tensor] * len(out), out)
    return tuple(_move("comm.broadcast", [tensor], _placement(device))[0] for device in devices)


def _broadcast_coalesced(tensors: Any, devices: Any, buffer_size: int = 0) -> list[list[Any]]:
    with torch.no_grad():
        return _replicas(tensors, devices)


def _broadcast_parameters(devices: Any, *tensors: Any) -> tuple[Any, ...]:
    first, *others = _replicas(tensors, devices)
    # As views they are no longer parameters, so the first replica is like the others.
    return tuple(chain((tensor.view_as(tensor) for tensor in first), *others))


def _replicas(tensors: Any, devices: Any) -> list[list[Any]]:
    # The first GPU holds the originals, which is how the first replica's running statistics survive.
    replicas = [list(tensors)]
    for where in map(_placement, devices[1:]):
        _account("replicate", tensors, where)
        replicas.append([transfers.copy_to(tensor, where) for tensor in tensors])
    return replicas


def _reduce_add(inputs: Any, destination: Any = None) -> Any:
    first, *others = _move("comm.reduce_add", inputs, _placement(destination))
    return sum(others, first)


def _reduce_add_coalesced(inputs: Any, destination: Any = None, buffer_size: int = 0) -> tuple[Any, ...]:
    return tuple(_reduce_add(tensors, destination) for tensors in zip(*inputs))


def _scatter(
    tensor: Any, devices: Any = None, chunk_sizes: Any = None, dim: int = 0, streams: Any = None, *, out: Any = None
) -> tuple[Any, ...]:
    if out is not None:
        return _fill("scatter", tensor.split([target.shape[dim] for target in out], dim), out)
    if chunk_sizes is not None:
        parts = tensor.split(list(chunk_sizes), dim)
    elif len(devices) == 1 or not tensor.dim():
        parts = [tensor] * len(devices)
    else:
        parts = tensor.chunk(len(devices), dim)
    return tuple(_move("scatter", [part], _placement(device))[0] for part, device in zip(parts, devices))


def _gather(tensors: Any, dim: int = 0, destination: Any = None, *, out: Any = None) -> Any:
    where = _placement(destination) if out is None else placement.of(out)
    _account("gather", tensors, where)
    return placement.mark(torch.cat(list(tensors), dim, out=out), where)


def _gather_outputs(destination: Any, dim: int, *tensors: Any) -> Any:
    if dim == 0 and not any(tensor.dim() for tensor in tensors):
        warnings.warn("The replicas returned scalars, which are gathered into a vector.", stacklevel=2)
        tensors = tuple(tensor.view(1) for tensor in tensors)
    return _gather(tensors, dim, destination)
