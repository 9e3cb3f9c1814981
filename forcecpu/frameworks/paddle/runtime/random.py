"""Seeding, saving and restoring the random streams, and the operators that draw from their inputs' stream."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle

from ....accounting import policy
from ....introspection import frames
from ....patching.patches import Patches
from ...common.stubs import Function, first_argument
from .. import compat
from ..compat import core, legacy_ops, ops
from ..core import default_place, placement, places, random_streams
from ..core.placement import UNDECIDED
from ..core.random_streams import at_rest, draw, streams
from ..core.state import before_operators
from ..core.stubs import Stubs

# The factories that draw are not listed: they take a place.
_DRAWS = """bernoulli binomial class_center_sample dirichlet dropout dropout_ dropout_nd exponential exponential_
    fractional_max_pool2d fractional_max_pool3d gaussian_inplace gaussian_inplace_ gumbel_softmax multinomial nce
    poisson random random_ rnn rrelu shuffle_batch standard_gamma uniform_inplace uniform_inplace_
    uniform_random_batch_size_like uniform_random_inplace uniform_random_inplace_""".split()
_METHODS = "get_state get_state_index random register_state_index seed set_state set_state_index".split()

_cpu = core.default_cpu_generator()


def _of_gpu(index: int = 0) -> Any:
    if placement.default == UNDECIDED:
        # What has been drawn so far may yet turn out to be the GPU's.
        return _cpu
    before_operators.fire()
    random_streams.separate()
    return random_streams.of_gpu(max(index, 0))


_GENERATORS = dict.fromkeys(("default_cuda_generator", "default_xpu_generator"), _of_gpu)


def install(patches: Patches) -> None:
    patches.on_undo(random_streams.rejoin)
    Stubs(patches, core, "gpu", f"{compat.BASE}.core").queries(**_GENERATORS)
    random = paddle.framework.random
    stubs = Stubs(patches, random, "gpu", "paddle")
    stubs.queries(get_cuda_rng_state=lambda: _states(_all_gpus()))
    stubs.silently(set_cuda_rng_state=lambda state_list: _restore(_all_gpus, state_list))
    patches.redirect(random, "seed", _seed_all)
    patches.redirect(random, "get_rng_state", _get_states, optional=compat.HAS_FLUID)
    patches.redirect(random, "set_rng_state", _set_states, optional=compat.HAS_FLUID)
    if hasattr(random, "Generator"):
        patches.around(random.Generator, "__new__", _finding_generator)
    for module in compat.modules_that_seed():
        patches.redirect(module, "manual_seed", _seed_current)
        patches.redirect(module, "get_rng_state", _get_state)
        patches.redirect(module, "set_rng_state", _set_state)
    before_operators.add(patches, _take_turns)


def install_hidden(patches: Patches) -> None:
    Stubs(patches, core, "gpu", f"{compat.BASE}.core").provide(**_GENERATORS)


def _take_turns(patches: Patches) -> None:
    for module in (ops, legacy_ops):
        for name in filter(vars(module).__contains__, _DRAWS):
            patches.around(module, name, _drawing, stacks=True)
    for name in _METHODS:
        patches.around(core.Generator, name, _at_rest, optional=True)
    patches.around(core.Generator, "manual_seed", _seeding)
    patches.around(core.Generator, "initial_seed", lambda original: _unscrambling(_at_rest(original)))
    patches.around(core.GeneratorState, "current_seed", _unscrambling)


def _drawing(original: Function) -> Function:
    def operator(*args: Any, **kwargs: Any) -> Any:
        return draw(placement.of_operator((args, kwargs)), original, *args, **kwargs)

    return operator


def _at_rest(original: Function) -> Function:
    return lambda *args, **kwargs: at_rest(original, *args, **kwargs)


def _seeding(original: Function) -> Function:
    def manual_seed(generator: Any, seed: Any) -> Any:
        is_ours = (streams.are_apart or streams.drawn_on is not None) and isinstance(seed, int)
        return at_rest(random_streams.seed if is_ours else original, generator, seed)

    return manual_seed


def _unscrambling(original: Function) -> Function:
    return lambda owner: random_streams.unscrambled(original(owner))


def _seed_all(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    with streams.lock:
        # One seed for all is no reason to separate the streams yet.
        drawn_on, streams.drawn_on = streams.drawn_on, None
        try:
            generator = wrapped(*args, **kwargs)
        finally:
            streams.drawn_on = drawn_on
        streams.gpu_seed = int(first_argument(args, kwargs))
        for gpu in streams.gpus.values():
            gpu.manual_seed(streams.gpu_seed)
    return generator


def _generator_on(device: Any) -> Any:
    """The generator of a device, or of the default one. None for the host's, which Paddle finds by itself."""
    name = f"gpu:{device}" if type(device) is int else places.name_of(device)
    if places.is_gpu(name):
        default_place.commit(name)
        return _of_gpu(places.placement_named(name))
    return _of_gpu(placement.current) if device is None and placement.current >= 0 else None


def _all_gpus(least: int = 1) -> list[Any]:
    return [_of_gpu(index) for index in range(max(least - 1, placement.current, *streams.gpus) + 1)]


def _states(generators: list[Any]) -> list[Any]:
    if _is_recomputation():
        generators = [_cpu, *_all_gpus()]
    return [generator.get_state() for generator in generators]


def _restore(find: Callable[[int], list[Any]], states: Any) -> None:
    generators = [_cpu, *_all_gpus(len(states) - 1)] if _is_recomputation() else find(len(states))
    for generator, state in zip(generators, states):
        generator.set_state(state)
    # These GPUs had drawn nothing when the states were saved.
    for generator in generators[len(states) :] if states else ():
        if generator is not _cpu:
            generator.manual_seed(streams.gpu_seed)


def _is_recomputation() -> bool:
    """Paddle would save only the default device's stream, but a repeated forward pass has to draw the same on all."""
    return compat.is_recomputation(frames.caller())


def _get_states(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    if _generator_on(first_argument(args, kwargs)) is None and not _is_recomputation():
        return wrapped(*args, **kwargs)
    return _states(_all_gpus())


def _set_states(wrapped: Any, _: None, args: Any, kwargs: Any) -> None:
    given = {**dict(zip(("state_list", "device"), args)), **kwargs}
    if _generator_on(given.get("device")) is None and not _is_recomputation():
        return wrapped(*args, **kwargs)
    return _restore(_all_gpus, given["state_list"])


def _finding_generator(original: Any) -> Function:
    def __new__(cls: type, device: Any = None) -> Any:
        return (policy.on_cpu() and _generator_on(device)) or original.__func__(cls, device)

    return __new__


def _seed_current(wrapped: Any, _: None, args: Any, kwargs: Any) -> None:
    (_generator_on(None) or _cpu).manual_seed(int(first_argument(args, kwargs)))


def _get_state(wrapped: Any, _: None, args: Any, kwargs: Any) -> Any:
    return (_generator_on(first_argument(args, kwargs)) or _cpu).get_state()


def _set_state(wrapped: Any, _: None, args: Any, kwargs: Any) -> None:
    given = {**dict(zip(("new_state", "device"), args)), **kwargs}
    (_generator_on(given.get("device")) or _cpu).set_state(given["new_state"])
