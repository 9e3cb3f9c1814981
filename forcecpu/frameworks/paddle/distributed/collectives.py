"""The collectives that nccl has and Paddle's gloo lacks, built from those that it has."""

from __future__ import annotations

from typing import Any

import paddle

from ....accounting import policy
from ....compat import removesuffix
from ....introspection.frames import called_by_framework
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..compat import core


def _exchange(group: Any, outputs: list[Any], inputs: list[Any]) -> Any:
    """Rank i's inputs[j] arrives in rank j's outputs[i]."""
    rank = group.rank()
    paddle.assign(inputs[rank], outputs[rank])
    for peer in range(group.size()):
        if peer != rank:
            # gloo's send blocks, so the lower rank of each pair speaks first.
            steps = [(group.send, inputs[peer].contiguous()), (group.recv, outputs[peer])]
            for step, tensor in steps if rank < peer else reversed(steps):
                if tensor.size:
                    step(tensor, peer, True).wait()
    return group.barrier()


def _all_to_all(group: Any, outputs: list[Any], inputs: list[Any], sync_op: bool = True) -> Any:
    return _exchange(group, outputs, inputs)


def _all_to_all_single(group: Any, output: Any, given: Any, out_sizes: Any, in_sizes: Any, sync_op: bool = True) -> Any:
    out_sizes = out_sizes or [len(output) // group.size()] * group.size()
    parts = [paddle.empty([rows, *output.shape[1:]], output.dtype) for rows in out_sizes]
    task = _exchange(group, parts, paddle.split(given, in_sizes or group.size()))
    paddle.assign(paddle.concat(parts), output)
    return task


def _all_to_all_tensor(group: Any, output: Any, given: Any, sync_op: bool = True) -> Any:
    return _all_to_all_single(group, output, given, None, None)


def _reduce_scatter_tensor(group: Any, output: Any, given: Any, operation: Any, sync_op: bool = True) -> Any:
    total = given.reshape([group.size(), -1]).clone()
    task = group.all_reduce(total, operation, True)
    task.wait()
    paddle.assign(total[group.rank()].reshape(output.shape), output)
    return task


def _reduce_scatter(group: Any, output: Any, inputs: list[Any], operation: Any, sync_op: bool = True) -> Any:
    return _reduce_scatter_tensor(group, output, paddle.stack(inputs), operation)


_STAND_INS: dict[str, Function] = {
    "all_to_all": _all_to_all,
    "all_to_all_single": _all_to_all_single,
    "all_to_all_tensor": _all_to_all_tensor,
    "reduce_scatter": _reduce_scatter,
    "reduce_scatter_tensor": _reduce_scatter_tensor,
}


def install_hidden(patches: Patches) -> None:
    if (gloo := compat.Gloo) is None:
        return
    for name, stand_in in _STAND_INS.items():
        patches.set(gloo, name, _quietly(stand_in))
    for name in dir(gloo):
        if name.endswith("_on_calc_stream"):
            patches.set(gloo, name, _waiting_for(removesuffix(name, "_on_calc_stream")))
    patches.wrap(paddle.distributed, "wait", _waiting)
    patches.wrap(paddle.distributed, "batch_isend_irecv", _in_one_order)
    # Told of a version that cannot average, Paddle divides and sums.
    patches.set(core, "nccl_version", lambda: 0 if called_by_framework() else compat.nccl_version())


def _quietly(stand_in: Function) -> Function:
    def collective(*args: Any) -> Any:
        with paddle.no_grad(), policy.already_counted():
            return stand_in(*args)

    return collective


def _waiting_for(name: str) -> Function:
    def on_calc_stream(group: Any, *args: Any) -> Any:
        task = getattr(group, name)(*args, True)
        task.wait()
        return task

    return on_calc_stream


def _waiting(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> None:
    # gloo's collectives have finished by the time they return.
    if not paddle.in_dynamic_mode():
        wrapped(*args, **kwargs)


def _in_one_order(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    """Blocking transfers cannot deadlock if every rank takes them in the order of (sender, receiver)."""
    operations = args[0] if args else kwargs["p2p_op_list"]
    rank = paddle.distributed.get_rank()

    def route(operation: Any) -> tuple[int, int]:
        return (rank, operation.peer) if operation.op is paddle.distributed.isend else (operation.peer, rank)

    return wrapped(sorted(operations, key=route))
