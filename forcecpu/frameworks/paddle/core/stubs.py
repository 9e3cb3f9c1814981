"""Puts a stand-in in the place of an operator that Paddle has for the GPU alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from paddle import _C_ops

from ....accounting import policy
from ....patching.patches import Patches
from .placement import Tensor
from .reporting import report

Function = Callable[..., Any]


def replace_operator(patches: Patches, name: str, api: str, stand_in: Function) -> None:
    def make(original: Function) -> Function:
        def kernel(*args: Any) -> Any:
            if not isinstance(args[0], Tensor) or not report("kernel", api, "gpu", explicit=False):
                return original(*args)
            with policy.already_counted():
                return stand_in(*args)

        return kernel

    patches.around(_C_ops, name, make, optional=True)
