"""paddle.distributed.launch, which starts one rank for each GPU that it is given or can see."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, MutableMapping
from typing import Any

from ....accounting import policy
from ....patching.patches import Patches

_LOOPBACK = "127.0.0.1"


def visible_gpus() -> list[str]:
    """The GPUs that the user listed."""
    # cmd's `set NAME=0,1 && ...` leaves a space at the end.
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").strip()
    return [] if listed in ("", "-1", "all") else listed.split(",")


def prefer_loopback(environ: MutableMapping[str, str], endpoints: Iterable[str]) -> None:
    """gloo looks up the machine's name unless it is given an interface, and in a container that often fails."""
    if sys.platform == "linux" and all(endpoint.startswith((f"{_LOOPBACK}:", "localhost:")) for endpoint in endpoints):
        environ.setdefault("GLOO_SOCKET_IFNAME", "lo")


def install(patches: Patches) -> None:
    patches.on_import("paddle.distributed.launch.context", lambda module: _patch_context(patches, module))
    patches.on_import("paddle.distributed.fleet.launch_utils", lambda module: _patch_old_launcher(patches, module))


def _patch_old_launcher(patches: Patches, module: Any) -> None:
    def choosing_mode(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        return module.DeviceMode.GPU if args == ("nccl",) else wrapped(*args, **kwargs)

    def listing_gpus(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        asked = args[0] if args else None
        if not policy.request("device", "paddle", "paddle.distributed.fleet.launch", f"gpu:{asked or 0}"):
            return wrapped(*args, **kwargs)
        return [str(index) for index in range(len(asked.split(",") if asked else visible_gpus()) or 1)]

    patches.redirect(module, "get_device_mode", choosing_mode, optional=True)
    patches.wrap(module, "get_gpus", listing_gpus, optional=True)


def _patch_context(patches: Patches, module: Any) -> None:
    # The launcher reads its arguments and then builds a Node, which is not told them.
    arguments: list[Any] = []

    def reading(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        arguments[:] = [instance.args]
        if instance.args.devices:
            policy.request("device", "paddle", "paddle.distributed.launch", f"gpu:{instance.args.devices}")
        if policy.on_cpu():
            instance.args.enable_gpu_log = False

    def finding_devices(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if not arguments:
            return wrapped(*args, **kwargs)
        asked = [gpu.strip() for gpu in (arguments[0].devices or "").split(",") if gpu.strip()]
        gpus = visible_gpus() or [str(index) for index in range(max(map(int, asked), default=-1) + 1)]
        kinds = module.device.DeviceType
        return module.device.Device(kinds.GPU if gpus else kinds.CPU, labels=gpus)

    def finding_address(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        given = arguments[0] if arguments else None
        if given and str(given.nnodes) == "1" and not (given.master or given.ips):
            instance.hostname = "localhost"
            return _LOOPBACK
        return wrapped(*args, **kwargs)

    patches.wrap(module.Context, "set_env_in_args", reading)
    patches.redirect(module.device.Device, "parse_device", finding_devices)
    patches.redirect(module.Node, "get_host_ip", finding_address)
