"""Seeding, saving and restoring the GPUs' default generators."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import torch

from ....introspection import frames
from ....patching.patches import Patches
from ..core import devices
from ..core.state import state
from ..core.stubs import device_stubs
from ..core.triggers import first_request, request
from .generators import default_for

# The attribute of a host state under which 0.1.0, and the code after it, wrote the GPU's into checkpoints.
_STORED = ("_forcecpu_card_state", "_gpu_rng_state")


class _DefaultGenerators:
    """`torch.cuda.default_generators`, with one for any index."""

    def __getitem__(self, index: int) -> Any:
        return default_for(index % len(self) if index < 0 else index)

    def __len__(self) -> int:
        return max(devices.gpus, default=0) + 1

    def __iter__(self) -> Iterator[Any]:
        return map(default_for, range(len(self)))

    def __reduce__(self) -> Any:
        return tuple, (list(self),)


def install(patches: Patches) -> None:
    for stubs in device_stubs(patches):
        stubs.requests(
            get_rng_state=lambda device=None: _default(device).get_state(),
            set_rng_state=_set_state,
            initial_seed=lambda: _default().initial_seed(),
        )
        stubs.silently(
            manual_seed=_seed_current,
            manual_seed_all=_seed_all,
            seed=lambda: _seed_current(torch.Generator().seed()),
            seed_all=lambda: _seed_all(torch.Generator().seed()),
            # Portable programs save and restore "all" states, which without a GPU is an empty list.
            get_rng_state_all=_get_all_states,
            set_rng_state_all=_set_all_states,
        )
    first_request.add(patches, _begin)


def _begin(patches: Patches) -> None:
    patches.set(torch.cuda, "default_generators", _DefaultGenerators())
    patches.wrap(torch, "get_rng_state", _get_host_state)
    patches.wrap(torch, "set_rng_state", _set_host_state)


def _default(device: Any = None) -> Any:
    return default_for(devices.index_of(device))


def _seed_current(seed: int) -> None:
    # torch.manual_seed calls this for the accelerators that have one device, after it has seeded all.
    if not frames.called_by_framework():
        _default().manual_seed(int(seed))


def _seed_all(seed: int) -> None:
    state.gpu_seed = int(seed)
    for generator in list(state.generators.values()):
        generator.manual_seed(int(seed))


def _set_state(new_state: Any, device: Any = None) -> None:
    _default(device).set_state(new_state)


def _get_all_states() -> list[Any]:
    return [generator.get_state() for generator in _DefaultGenerators()] if first_request.fired else []


def _set_all_states(new_states: Any) -> None:
    for index, saved in enumerate(new_states):
        request("device", "torch.cuda.set_rng_state_all", "cuda")
        _set_state(saved, index)


def _get_host_state(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """torch sees no GPU, so checkpointing and `fork_rng` would save the host's state alone."""
    saved, caller = wrapped(*args, **kwargs), frames.caller()
    if frames.owner(caller) == frames.FRAMEWORK and not _was_given_devices(caller):
        saved._gpu_rng_states = _get_all_states()
    return saved


def _was_given_devices(frame: Any) -> bool:
    """`fork_rng` saves the GPUs that it was told of itself, and has to leave the others."""
    return frame.f_code is inspect.unwrap(torch.random.fork_rng).__code__ and "num_devices" not in frame.f_locals


def _set_host_state(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    attached = vars(args[0] if args else kwargs["new_state"])
    for index, saved in enumerate(attached.get("_gpu_rng_states") or [attached[n] for n in _STORED if n in attached]):
        _set_state(saved, index)
