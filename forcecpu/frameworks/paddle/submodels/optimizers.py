"""Updates a sub-model's parameters on the CPU. An optimiser's state and rate would otherwise draw them to the GPU."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import paddle

from ....patching.patches import Patches
from ....submodels import border
from ....submodels.backend import Backend
from ...common.stubs import Function


def install(patches: Patches, backend: Backend, kept: Container[int]) -> None:
    def beside_parameter(wrapped: Function, _: Any, args: Any, kwargs: Any) -> Any:
        given = args[1] if len(args) > 1 else None
        if isinstance(given, dict):
            given = given.get("params")
        parameter = given[0] if isinstance(given, (tuple, list)) else given
        if id(parameter) not in kept:
            return wrapped(*args, **kwargs)
        with border.Scope("an optimiser"):
            return border.cross("an optimiser", None, wrapped, args, kwargs)

    def rate(wrapped: Function, _: Any, args: Any, kwargs: Any) -> Any:
        result = wrapped(*args, **kwargs)
        gpu = border.current() is not None and isinstance(result, backend.Tensor) and backend.gpu_of(result)
        return backend.lower(result, gpu) if gpu else result

    def patch_update(cls: type) -> None:
        if "_append_optimize_op" in vars(cls):
            patches.wrap(cls, "_append_optimize_op", beside_parameter, stacks=True)

    base = paddle.optimizer.Optimizer
    patches.wrap(base, "_add_accumulator", beside_parameter, stacks=True)
    patches.wrap(base, "_create_param_lr", rate, stacks=True)
    patches.on_subclass(base, patch_update)
