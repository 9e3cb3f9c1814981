"""Static graphs: executors, device guards, and transfers inside a program."""

from __future__ import annotations

from typing import Any

import paddle

from ....accounting import errors, policy
from ....compat import removesuffix
from ....patching.patches import Patches
from .. import compat
from ..compat import framework, ops
from ..core import default_place, places, random_streams
from ..core.reporting import report
from ..core.state import state
from ..precision import half


def install(patches: Patches) -> None:
    patches.wrap(paddle.static.Executor, "__init__", _executor)
    patches.wrap(paddle.static.Executor, "run", _feeding)
    patches.wrap(framework, "device_guard", _device_guard)
    patches.wrap(framework.Variable, "cuda", _variable_cuda, optional=True)
    patches.redirect(ops, "data", _declaring_input, optional=True)
    patches.wrap(ops, "memcpy", _memcpy, optional=True)


def _executor(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    target = (args[0] if args else kwargs.get("place")) or compat.default_place()
    name = places.name_of(target)
    if name is not None:
        default_place.request("device", "paddle.static.Executor", target, name)
    return wrapped(*args, **kwargs)


def _feeding(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    name = places.name_of(default_place.resolved(instance.place))
    feed = (args[1] if len(args) > 1 else kwargs.get("feed")) or ()
    # with_data_parallel also takes a list, with a feed for each place.
    feeds = [each for each in (feed if isinstance(feed, (list, tuple)) else [feed]) if isinstance(each, dict)]
    _report_feed(name, sum(getattr(value, "nbytes", 0) for each in feeds for value in each.values()))
    try:
        with random_streams.loaded(places.placement_named(name)):
            result = wrapped(*args, **kwargs)
    except RuntimeError as error:
        if not (name and half.lacks_kernel(error) and policy.on_cpu()):
            raise
        hint = "An operator has no CPU kernel: build the program in float32, without amp and fused operators."
        raise errors.unsupported("paddle.static.Executor.run", hint) from error
    if not feeds and state.read_ahead:
        _report_feed(name, state.read_ahead.popleft())
    return result


def _report_feed(name: str | None, nbytes: int) -> None:
    if name is not None and nbytes:
        report("allocation", "paddle.static.Executor.run", name, nbytes, explicit=False)


def _device_guard(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    device = args[0] if args else kwargs.get("device")
    # Pipelines write "gpu:all".
    name = places.name_of(removesuffix(device, ":all")) if isinstance(device, str) else None
    if name is not None and report("device", "paddle.static.device_guard", device):
        return wrapped("cpu")
    return wrapped(*args, **kwargs)


def _variable_cuda(wrapped: Any, value: Any, args: Any, kwargs: Any) -> Any:
    return paddle.assign(value) if report("device", "paddle.static.Variable.cuda", "gpu") else wrapped(*args, **kwargs)


def _declaring_input(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    if any(map(half.is_half, args)):
        half.expect()
    return wrapped(*args, **kwargs)


def _memcpy(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    # The second argument numbers the kind of place, and 0 is the CPU.
    if len(args) == 2 and args[1] != 0:
        name = "gpu_pinned" if args[1] == 2 else "gpu"
        if report("device", "paddle.Tensor.cuda", name):
            return ops.assign(args[0])
    return wrapped(*args, **kwargs)
