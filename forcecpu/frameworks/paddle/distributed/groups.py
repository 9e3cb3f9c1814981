"""Several ranks: they run on Paddle's own engine, with gloo in the place of nccl."""

from __future__ import annotations

import os
from typing import Any

from paddle.distributed import collective, parallel

from ....accounting import policy
from ....patching.patches import Patches
from .. import compat
from ..core import default_place
from ..core.places import StandInPlace
from ..core.reporting import report
from . import launch

_BACKEND = "PADDLE_DISTRI_BACKEND"
_SELECTED = "FLAGS_selected_gpus"
_ACCELERATOR_BACKENDS = ("nccl", "bkcl", "xccl", "flagcx")


def install(patches: Patches) -> None:
    patches.redirect(parallel.ParallelEnv, "__init__", _with_device_id)
    patches.wrap(parallel, "init_parallel_env", _initialising)
    patches.wrap(collective, "new_group", _grouping)
    patches.wrap(compat.module("distributed.spawn"), "spawn", _spawning)
    patches.redirect(compat.module("distributed.spawn"), "_get_subprocess_env_list", _numbering_ranks)


def _with_device_id(wrapped: Any, environment: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    if not hasattr(environment, "_device_id"):
        environment._device_id = int(os.environ.get(_SELECTED, "0").split(",")[0] or 0)


def _initialising(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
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
    default_place.commit(name)
    compat.set_default_place(StandInPlace(name))
    return group


def _grouping(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    backend = args[1] if len(args) > 1 else kwargs.get("backend")
    if backend in _ACCELERATOR_BACKENDS and report("device", "paddle.distributed.new_group", backend):
        if len(args) > 1:
            return wrapped(args[0], "gloo", *args[2:], **kwargs)
        kwargs["backend"] = "gloo"
    return wrapped(*args, **kwargs)


def _spawning(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    gpus = kwargs.get("gpus") or kwargs.get("xpus") or kwargs.get("selected_devices")
    backend = kwargs.get("backend", "auto")
    explicit = bool(gpus) or backend in _ACCELERATOR_BACKENDS
    if not (explicit or (backend == "auto" and (default_place.gpu() or launch.visible_gpus()))):
        return wrapped(*args, **kwargs)
    name = f"gpu:{gpus}" if gpus else "gpu"
    if not policy.request("device", "paddle", "paddle.distributed.spawn", name, None, explicit):
        return wrapped(*args, **kwargs)
    options = {**dict(zip(("func", "args", "nprocs", "join", "daemon"), args)), **kwargs}
    if options.get("nprocs", -1) == -1:
        options["nprocs"] = len(gpus.split(",") if gpus else launch.visible_gpus()) or 1
    # Paddle ignores the GPUs under gloo, and passes them on to us.
    options.update(backend="gloo", gpus=gpus or ",".join(map(str, range(options["nprocs"]))))
    return wrapped(**options)


def _numbering_ranks(wrapped: Any, _: None, args: Any, kwargs: Any) -> list[dict[str, str]]:
    ranks, gpus = wrapped(*args, **kwargs), args[1].get("gpus")
    for environment, gpu in zip(ranks, gpus.split(",") if gpus else ()):
        environment[_SELECTED] = gpu
    return ranks
