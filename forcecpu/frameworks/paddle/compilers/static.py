"""Static graphs: executors, device guards, and transfers inside a program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base import framework

from ....accounting import errors, policy
from ....patching.patches import Patches
from ..core import default_place, interception, places
from ..core.reporting import report
from ..precision import half

Function = Callable[..., Any]


def install(patches: Patches) -> None:
    patches.wrap(paddle.static.Executor, "__init__", _executor)
    patches.wrap(paddle.static.Executor, "run", _feeding)
    patches.wrap(framework, "device_guard", _device_guard)
    patches.around(framework.Variable, "cuda", _wrap_variable_cuda, optional=True)
    patches.wrap(_C_ops, "data", _declaring_input, optional=True)
    patches.wrap(_C_ops, "memcpy", _memcpy, optional=True)


def _executor(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    target = (args[0] if args else kwargs.get("place")) or default_place.place()
    name = places.name_of(target)
    if name is not None:
        api = "paddle.static.Executor"
        report("device", api, name, explicit=default_place.is_explicit(api, target, name))
    return wrapped(*args, **kwargs)


def _feeding(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = places.name_of(instance.place)
    feed = args[1] if len(args) > 1 else kwargs.get("feed")
    if name is not None and isinstance(feed, dict):
        nbytes = sum(getattr(value, "nbytes", 0) for value in feed.values())
        if nbytes:
            report("allocation", "paddle.static.Executor.run", name, nbytes, explicit=False)
    try:
        return wrapped(*args, **kwargs)
    except RuntimeError as error:
        if not (policy.redirecting and name and half.lacks_kernel(error)):
            raise
        hint = "An operator has no CPU kernel: build the program in float32, without amp and fused operators."
        raise errors.unsupported("paddle.static.Executor.run", hint) from error


def _device_guard(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    device = args[0] if args else kwargs.get("device")
    # Pipelines write "gpu:all".
    name = places.name_of(device.removesuffix(":all")) if isinstance(device, str) else None
    if name is not None and report("device", "paddle.static.device_guard", device):
        return wrapped("cpu")
    return wrapped(*args, **kwargs)


def _wrap_variable_cuda(original: Function) -> Function:
    def cuda(self: Any, device_id: Any = None, blocking: bool = True) -> Any:
        if report("device", "paddle.static.Variable.cuda", "gpu"):
            return paddle.assign(self)
        return original(self, device_id, blocking)

    return cuda


def _declaring_input(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if any(map(half.is_half, args)):
        interception.expect_half()
    return wrapped(*args, **kwargs)


def _memcpy(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # The second argument numbers the kind of place, and 0 is the CPU.
    if len(args) == 2 and args[1] != 0:
        name = "gpu_pinned" if args[1] == 2 else "gpu"
        if report("device", "paddle.Tensor.cuda", name):
            return _C_ops.assign(args[0])
    return wrapped(*args, **kwargs)
