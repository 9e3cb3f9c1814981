"""Several ranks: they run on Paddle's own engine, with gloo in the place of nccl."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from paddle.base import framework
from paddle.distributed import collective, parallel

from ....accounting import policy
from ....patching.patches import Patches
from ..core import default_place
from ..core.places import StandInPlace
from ..core.reporting import report
from . import launch

Function = Callable[..., Any]

_BACKEND = "PADDLE_DISTRI_BACKEND"
_SELECTED = "FLAGS_selected_gpus"
_ACCELERATOR_BACKENDS = ("nccl", "bkcl", "xccl", "flagcx")


def install(patches: Patches) -> None:
    patches.around(parallel.ParallelEnv, "__init__", _with_device_id)
    patches.wrap(parallel, "init_parallel_env", _initialising)
    patches.wrap(collective, "new_group", _grouping)
    patches.wrap(sys.modules["paddle.distributed.spawn"], "spawn", _spawning)
    patches.around(sys.modules["paddle.distributed.spawn"], "_get_subprocess_env_list", _numbering_ranks)


def _with_device_id(original: Function) -> Function:
    def construct(environment: Any) -> None:
        original(environment)
        if policy.redirecting and not hasattr(environment, "_device_id"):
            environment._device_id = int(os.environ.get(_SELECTED, "0").split(",")[0] or 0)

    return construct


def _initialising(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    environment = parallel.ParallelEnv()
    backend = os.environ.get(_BACKEND, "auto")
    for_gpu = _SELECTED in os.environ or backend in _ACCELERATOR_BACKENDS or (backend == "auto" and default_place.gpu())
    if environment.world_size < 2 or not for_gpu:
        return wrapped(*args, **kwargs)
    name = f"gpu:{getattr(environment, '_device_id', 0)}"
    if not policy.request("device", "paddle", "paddle.distributed.init_parallel_env", name):
        return wrapped(*args, **kwargs)
    os.environ[_BACKEND] = "gloo"
    launch.prefer_loopback(os.environ, environment.trainer_endpoints)
    group = wrapped(*args, **kwargs)
    framework._set_expected_place(StandInPlace(name))
    default_place.chosen = True
    return group


def _grouping(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    backend = args[1] if len(args) > 1 else kwargs.get("backend")
    if backend in _ACCELERATOR_BACKENDS and report("device", "paddle.distributed.new_group", backend):
        if len(args) > 1:
            return wrapped(args[0], "gloo", *args[2:], **kwargs)
        kwargs["backend"] = "gloo"
    return wrapped(*args, **kwargs)


def _spawning(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    gpus = kwargs.get("gpus") or kwargs.get("xpus") or kwargs.get("selected_devices")
    backend = kwargs.get("backend", "auto")
    explicit = bool(gpus) or backend in _ACCELERATOR_BACKENDS
    if not (explicit or (backend == "auto" and (default_place.gpu() or launch.visible_gpus()))):
        return wrapped(*args, **kwargs)
    if not policy.request(
        "device", "paddle", "paddle.distributed.spawn", f"gpu:{gpus}" if gpus else "gpu", None, explicit
    ):
        return wrapped(*args, **kwargs)
    options = {**dict(zip(("func", "args", "nprocs", "join", "daemon"), args)), **kwargs}
    if options.get("nprocs", -1) == -1:
        options["nprocs"] = len(gpus.split(",") if gpus else launch.visible_gpus()) or 1
    # Paddle ignores the GPUs under gloo, and passes them on to us.
    options.update(backend="gloo", gpus=gpus or ",".join(map(str, range(options["nprocs"]))))
    return wrapped(**options)


def _numbering_ranks(original: Function) -> Function:
    def environments(nprocs: int, options: dict[str, Any]) -> list[dict[str, str]]:
        ranks = original(nprocs, options)
        if policy.redirecting and options.get("gpus"):
            for environment, gpu in zip(ranks, options["gpus"].split(",")):
                environment[_SELECTED] = gpu
        return ranks

    return environments
