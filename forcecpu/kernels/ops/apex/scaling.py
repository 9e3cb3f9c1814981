"""apex.amp's loss scale, and its changes to an optimiser: unscaled gradients, master weights and skipped steps."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor

_FIRST_SCALE = 2.0**16
_STEPS_TO_DOUBLE = 2000


class Scaler:
    def __init__(self, scale: float | str, least: float | None, most: float) -> None:
        self._is_dynamic, self._least, self._most = scale == "dynamic", least or 0.0, most
        self.scale = min(most, _FIRST_SCALE) if self._is_dynamic else float(scale)
        self.unskipped = 0

    def update(self, is_finite: bool) -> bool:
        """Whether the step has to be skipped."""
        if self._is_dynamic and not is_finite:
            self.scale, self.unskipped = max(self._least, self.scale / 2), 0
            return True
        self.unskipped += 1
        if self._is_dynamic and self.unskipped == _STEPS_TO_DOUBLE:
            self.scale, self.unskipped = min(self._most, self.scale * 2), 0
        return False


class Stepper:
    def __init__(self, optimizer: Any, has_masters: bool, without_casts: Callable[[], Any]) -> None:
        self._optimizer, self._has_masters = optimizer, has_masters
        # By master, the model's own parameter.
        self._halves: dict[Tensor, Tensor] = {}
        self._earlier: dict[Tensor, Tensor | None] | None = None
        self.skips = False
        step, zero_grad = optimizer.step, optimizer.zero_grad

        def stepping(_: Any, *args: Any, **kwargs: Any) -> Any:
            skips, self.skips = self.skips, False
            with without_casts():
                result = None if skips else step(*args, **kwargs)
            for master, half in self._halves.items():
                half.data.copy_(master.data)
                master.grad = None
            return result

        def zeroing(_: Any, *args: Any, **kwargs: Any) -> None:
            zero_grad(*args, **kwargs)
            for half in self._halves.values():
                half.grad = None

        # A scheduler that came first has left its marks on the method.
        vars(stepping).update(vars(step))
        optimizer.step, optimizer.zero_grad = MethodType(stepping, optimizer), MethodType(zeroing, optimizer)

    def set_aside(self) -> None:
        """Keeps the unscaled gradients so far apart from the scaled ones to come."""
        if self._earlier is None:
            self._earlier = {parameter: parameter.grad for parameter in self._parameters()}
            for parameter in self._earlier:
                self._halves.get(parameter, parameter).grad = None

    def unscale(self, scale: float) -> bool:
        """Whether the new gradients are finite."""
        earlier, self._earlier, is_finite = self._earlier or {}, None, True
        for parameter, before in earlier.items():
            grad = self._halves.get(parameter, parameter).grad
            if grad is not None:
                is_finite = is_finite and bool((grad._values() if grad.is_sparse else grad).isfinite().all())
                grad = grad.to(parameter.dtype) / scale
            parameter.grad = before if grad is None else grad if before is None else grad + before
        return is_finite

    def _parameters(self) -> list[Tensor]:
        """Masters are made at the first backward pass, so they have any weights that were loaded before it."""
        groups, state = [group["params"] for group in self._optimizer.param_groups], self._optimizer.state
        for group in groups if self._has_masters else ():
            for index, half in enumerate(group):
                if half.dtype == torch.float16 and half.requires_grad:
                    group[index] = master = half.detach().float().requires_grad_()
                    self._halves[master] = half
                    if half in state:
                        state[master] = {key: _single(value) for key, value in state.pop(half).items()}
        return [parameter for group in groups for parameter in group]


def _single(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.float16 else value
