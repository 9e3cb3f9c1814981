"""A GPU's random generators, and the draws that use them in place of the host's."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch

from ....patching import c_types
from ....patching.patches import Patches
from ..core import devices, placement
from ..core.devices import VirtualGpu
from ..core.dispatch import Kernel, Kernels, operator, registered_for
from ..core.state import state
from ..core.triggers import first_request, request
from ..precision.missing_kernels import retrying

_Generator = torch.Generator
# Every other draw, dropout's too, comes down to one of these.
_DRAWS = re.compile(
    r"(normal|uniform|random|bernoulli|exponential|geometric|cauchy|log_normal|multinomial|poisson|binomial|randperm"
    r"|rrelu_with_noise|_standard_gamma|_sample_dirichlet)_?(\.|$)"
)
# Any constant does that keeps a GPU's stream for a seed apart from the host's.
_SCRAMBLE = 0x9E3779B9


class GpuGenerator(torch.Generator):
    """A CPU generator whose numbers, for a given seed, are unrelated to the host's."""

    def __new__(cls, gpu: VirtualGpu) -> Any:
        return super().__new__(cls)

    def __init__(self, gpu: VirtualGpu) -> None:
        self._gpu = gpu
        self.manual_seed(super().initial_seed())

    @property
    def device(self) -> Any:
        return devices.device_for[self._gpu]

    def manual_seed(self, seed: int) -> Any:
        super().manual_seed(seed)
        # A state begins with the seed that `initial_seed` reports, which has no further effect.
        given = bytes(self.get_state()[:8].tolist())
        super().manual_seed(super().initial_seed() ^ _SCRAMBLE)
        scrambled = self.get_state()
        scrambled[:8] = torch.frombuffer(bytearray(given), dtype=torch.uint8)
        return super().set_state(scrambled)

    def get_state(self) -> Any:
        return placement.mark(super().get_state(), False)

    def set_state(self, new_state: Any) -> Any:
        if new_state.numel() == self.get_state().numel():
            return super().set_state(new_state)
        # A real GPU's state, from a checkpoint: its stream cannot be continued, but it can name a new one.
        return self.manual_seed(hash(tuple(new_state.tolist())))

    def clone_state(self) -> Any:
        return GpuGenerator(self._gpu).set_state(self.get_state())

    def __reduce__(self) -> Any:
        return _Generator, (self.device,), (self.initial_seed(), None, self.get_state())


def default_for(index: int) -> GpuGenerator:
    if index not in state.generators:
        seed = torch.default_generator.initial_seed() if state.gpu_seed is None else state.gpu_seed
        state.generators.setdefault(index, GpuGenerator(devices.gpus[index]).manual_seed(seed))
    return state.generators[index]


def install(patches: Patches) -> None:
    c_types.patch_call(patches, _Generator, _construct)
    first_request.add(patches, _intercept_draws)


def _construct(construct: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    name = devices.gpu_name(args[0] if args else kwargs.get("device"))
    if name is not None and request("device", "torch.Generator", name):
        return GpuGenerator(devices.gpu_named(name))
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
