"""Generators and RNG state.

Dropout and the like cannot be told which device they run on, so torch's default generator serves both. When a
program seeds or rewinds the GPU's stream alone, the default generator follows the GPU, and the host's stream
carries on in `host_generator` for the draws that are known to be the host's.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import torch

from ....introspection import frames
from ....patching import c_types
from ....patching.patches import Patches
from ....patching.trigger import Trigger
from ..core import devices, placement
from ..core.state import state
from ..core.stubs import device_stubs
from ..core.triggers import first_request, request

FACTORIES = ("rand", "randn", "randint", "randperm", "normal", "rand_like", "randn_like", "randint_like")
_METHODS = "normal_ uniform_ random_ bernoulli_ exponential_ geometric_ cauchy_ log_normal_ bernoulli multinomial"
_FUNCTIONS = "bernoulli multinomial poisson"
# This attribute of a saved state goes into checkpoints. The second name is the one that 0.1.0 wrote.
_GPU_STATE, _FORMER_GPU_STATE = "_gpu_rng_state", "_forcecpu_card_state"

_streams_part = Trigger()
_default = torch.default_generator


def install(patches: Patches) -> None:
    c_types.patch_call(patches, torch.Generator, _generator)
    for stubs in device_stubs(patches):
        for name in ("manual_seed", "manual_seed_all", "seed", "seed_all"):
            patches.redirect(stubs.module, name, _seed, optional=True)
        stubs.requests(
            get_rng_state=lambda device=None: _default.get_state(),
            set_rng_state=_set_gpu_state,
            initial_seed=_default.initial_seed,
        )
        # Portable programs save and restore "all" states, which without a GPU is an empty list.
        stubs.silently(get_rng_state_all=_get_gpu_states, set_rng_state_all=_set_gpu_states)
    first_request.add(patches, _begin)
    _streams_part.add(patches, _install_host_draws)


def _begin(patches: Patches) -> None:
    patches.set(torch.cuda, "default_generators", (_default,) * 8)
    if state.pending_seed is not None:
        _on_gpu_alone(_default.manual_seed, state.pending_seed)


def draw_on_host(draw: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if kwargs.get("generator") is not None:
        return draw(*args, **kwargs)
    if not draw.__name__.endswith("_like"):
        return draw(*args, **{**kwargs, "generator": state.host_generator})
    # In most versions these take no generator.
    gpu_state = _default.get_state()
    _default.set_state(state.host_generator.get_state())
    try:
        return draw(*args, **kwargs)
    finally:
        state.host_generator.set_state(_default.get_state())
        _default.set_state(gpu_state)


def _generator(construct: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    name = devices.gpu_name(args[0] if args else kwargs.get("device"))
    if name is not None and request("device", "torch.Generator", name):
        return construct()
    return construct(*args, **kwargs)


def _seed(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if frames.called_by_framework():
        # This is torch.manual_seed, which seeds the host and the GPU.
        state.host_generator = state.pending_seed = None
        return None
    given = (*args, *kwargs.values())
    seed = int(given[0]) if given else torch.Generator().seed()
    if first_request.fired:
        _on_gpu_alone(_default.manual_seed, seed)
    else:
        # Repeating the host's seed, as most programs do, asks for nothing new.
        state.pending_seed = None if _is_freshly_seeded(seed) else seed
    return None


def _is_freshly_seeded(seed: int) -> bool:
    return torch.equal(torch.Generator().manual_seed(seed).get_state(), _default.get_state())


def _get_gpu_states() -> list[Any]:
    return [_default.get_state()] if first_request.fired else []


def _set_gpu_states(new_states: Any) -> None:
    for saved in list(new_states)[:1]:
        request("device", "torch.cuda.set_rng_state_all", "cuda")
        _set_gpu_state(saved)


def _set_gpu_state(new_state: Any, device: Any = None) -> None:
    if new_state.numel() == _default.get_state().numel():
        _on_gpu_alone(_default.set_state, new_state)
    else:
        # A real GPU's state, from a checkpoint: its stream cannot be continued, but it can name a new one.
        digest = hashlib.sha256(bytes(new_state.tolist())).digest()
        _on_gpu_alone(_default.manual_seed, int.from_bytes(digest[:7], "little"))


def _on_gpu_alone(change: Callable[[Any], object], argument: Any) -> None:
    host = state.host_generator or torch.Generator().set_state(_default.get_state())
    change(argument)
    # Two streams in the same state would repeat each other's numbers.
    state.host_generator = None if torch.equal(host.get_state(), _default.get_state()) else host
    if state.host_generator is not None:
        _streams_part.fire()


def _install_host_draws(patches: Patches) -> None:
    for owner, names in ((torch.Tensor, _METHODS), (torch, _FUNCTIONS)):
        for name in names.split():
            patches.wrap(owner, name, _draw)
    patches.wrap(torch, "get_rng_state", _get_host_state)
    patches.wrap(torch, "set_rng_state", _set_host_state)
    patches.wrap(torch, "initial_seed", lambda *_: (state.host_generator or _default).initial_seed())


def _draw(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    tensor = instance if instance is not None else args[0] if args else kwargs.get("input")
    if state.host_generator is not None and placement.of(tensor) is False:
        return draw_on_host(wrapped, args, kwargs)
    return wrapped(*args, **kwargs)


def _get_host_state(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    saved = wrapped(*args, **kwargs)
    if state.host_generator is None:
        return saved
    # Activation checkpointing saves only this state for CPU tensors, and must still replay their dropout.
    host_state = state.host_generator.get_state()
    setattr(host_state, _GPU_STATE, saved)
    return host_state


def _set_host_state(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    saved = args[0] if args else kwargs.get("new_state")
    current = None if state.host_generator is None else _default.get_state()
    gpu_state = getattr(saved, _GPU_STATE, getattr(saved, _FORMER_GPU_STATE, current))
    wrapped(saved)
    state.host_generator = None
    if gpu_state is not None:
        _on_gpu_alone(_default.set_state, gpu_state)
