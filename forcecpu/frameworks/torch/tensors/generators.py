"""A GPU's random generators, and the draws that use them in place of the host's."""

from __future__ import annotations

import ctypes
import re
import sys
from functools import partial
from typing import Any

import torch

from ....patching import c_types
from ....patching.patches import Patches
from ....patching.trigger import Trigger
from ...common.stubs import Function
from .. import compat
from ..core import devices, placement
from ..core.devices import VirtualGpu
from ..core.dispatch import Kernel, Kernels, operator, registered_for
from ..core.state import state
from ..core.triggers import first_request, request
from ..precision.missing_kernels import retrying

_Generator = torch.Generator
_manual_seed, _set_state = _Generator.manual_seed, _Generator.set_state
# Every other draw, dropout's too, comes down to one of these.
_DRAWS = re.compile(
    r"(normal|uniform|random|bernoulli|exponential|geometric|cauchy|log_normal|multinomial|poisson|binomial|randperm"
    r"|rrelu_with_noise|_standard_gamma|_sample_dirichlet)_?(\.|$)"
)
# Any constant does that keeps a GPU's stream for a seed apart from the host's.
_SCRAMBLE = 0x9E3779B9


# A generator takes no attributes, and in most versions no weak references. Each is held until only we hold it.
_on_gpu: dict[int, tuple[Any, VirtualGpu]] = {}
_first_generator = Trigger()


def make(gpu: VirtualGpu, seed: int | None = None) -> Any:
    """A CPU generator that stands for one on `gpu`."""
    _first_generator.fire()
    generator = _Generator()
    _on_gpu[id(generator)] = (generator, gpu)
    if len(_on_gpu) % 64 == 0:
        for key, entry in list(_on_gpu.items()):
            if sys.getrefcount(entry[0]) == 2:
                _on_gpu.pop(key, None)
    return _seed(generator, generator.initial_seed() if seed is None else seed)


def _seed(generator: Any, seed: int) -> Any:
    """Starts a stream that is unrelated to the host's for the same seed."""
    # A state begins with the seed that `initial_seed` reports, which has no further effect.
    given = _manual_seed(generator, seed).get_state()
    scrambled = _manual_seed(generator, generator.initial_seed() ^ _SCRAMBLE).get_state()
    # Not with an operator, which a tracer would record.
    ctypes.memmove(scrambled.data_ptr(), given.data_ptr(), 8)
    return _set_state(generator, scrambled)


def _restore(generator: Any, new_state: Any) -> Any:
    if new_state.numel() == generator.get_state().numel():
        return _set_state(generator, new_state)
    # A real GPU's state, from a checkpoint: its stream cannot be continued, but it can name a new one.
    return _seed(generator, hash(tuple(new_state.tolist())))


def _device(generator: Any) -> Any:
    return devices.device_for[_on_gpu[id(generator)][1]]


def _clone(generator: Any) -> Any:
    return _set_state(make(_on_gpu[id(generator)][1]), generator.get_state())


def _reduce(generator: Any) -> Any:
    return _Generator, (_device(generator),), (generator.initial_seed(), None, generator.get_state())


def _either(on_gpu: Function, on_host: Function) -> Function:
    def method(generator: Any, *args: Any) -> Any:
        return (on_gpu if id(generator) in _on_gpu else on_host)(generator, *args)

    return method


def _patch_generators(patches: Patches) -> None:
    c_types.patch_getter(patches, _Generator, "device", partial(_either, _device))
    methods: Any = {"manual_seed": _seed, "set_state": _restore, "clone_state": _clone, "__reduce__": _reduce}
    own = vars(_Generator)
    c_types.patch_methods(patches, _Generator, **{n: _either(methods[n], own[n]) for n in methods if n in own})


def default_for(index: int) -> Any:
    if index not in state.generators:
        seed = torch.default_generator.initial_seed() if state.gpu_seed is None else state.gpu_seed
        state.generators.setdefault(index, make(devices.gpus[index], seed))
    return state.generators[index]


def install(patches: Patches) -> None:
    c_types.patch_call(patches, _Generator, _construct)
    if compat.HAS_MODES:
        first_request.add(patches, _intercept_draws)
    _first_generator.add(patches, _patch_generators)


def _construct(construct: Function, *args: Any, **kwargs: Any) -> Any:
    name = devices.gpu_name(args[0] if args else kwargs.get("device"))
    if name is not None and request("device", "torch.Generator", name):
        return make(devices.gpu_named(name))
    return construct(*args, **kwargs)


def _intercept_draws(patches: Patches) -> None:
    kernels = Kernels(patches)
    for op in map(operator, filter(_DRAWS.match, registered_for("CPU"))):
        arguments = [argument.name for argument in op._schema.arguments if not argument.kwarg_only]
        if any(argument.name == "generator" for argument in op._schema.arguments):
            kernels.intercept(
                op, _kernel(retrying(op), arguments.index("generator") if "generator" in arguments else None)
            )


def _kernel(draw: Kernel, position: int | None) -> Kernel:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = args[position] if position is not None and position < len(args) else kwargs.get("generator")
        if given is None and (gpu := placement.among((*args, kwargs.get("out")))):
            args, kwargs = args[:position], {**kwargs, "generator": default_for(gpu.index)}
        return draw(keys, *args, **kwargs)

    return kernel
