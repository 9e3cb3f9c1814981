"""apex.optimizers, with apex's layout of the state, so that its checkpoints load."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ....accounting import errors
from ...kernel import Kernel

__all__ = ["FusedAdam"]

_adam = Kernel("amp_C", "multi_tensor_adam", "apex.multi_tensor:multi_tensor_adam")
_CHUNK = 1 << 16


class FusedAdam(torch.optim.Optimizer):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
    ) -> None:
        if amsgrad:
            raise RuntimeError("FusedAdam has no AMSGrad variant")
        if master_weights:
            raise errors.unsupported("apex's FusedAdam with master_weights", "Keep the parameters in float32.")
        defaults = {"lr": lr, "bias_correction": bias_correction, "betas": betas, "eps": eps}
        super().__init__(params, {**defaults, "weight_decay": weight_decay})
        self.adam_w_mode, self.set_grad_none, self.capturable = int(adam_w_mode), set_grad_none, capturable

    def __getstate__(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("adam_w_mode", "set_grad_none", "capturable")}
        return {**super().__getstate__(), **options}

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        super().zero_grad(self.set_grad_none if set_to_none is None else set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        for group in self.param_groups:
            # One count serves a whole group, also for parameters that had no gradient at some steps.
            group["step"] = step = int(group.get("step", 0)) + 1
            rows = [self._tensors(parameter) for parameter in group["params"] if parameter.grad is not None]
            if rows:
                numbers = (group["lr"], *group["betas"], group["eps"], step, self.adam_w_mode)
                _adam(_CHUNK, None, list(zip(*rows)), *numbers, group["bias_correction"], group["weight_decay"])
        return loss

    def _tensors(self, parameter: Any) -> tuple[Any, ...]:
        if parameter.grad.is_sparse:
            raise RuntimeError("FusedAdam takes no sparse gradients")
        state = self.state[parameter]
        for name in () if state else ("exp_avg", "exp_avg_sq"):
            state[name] = torch.zeros_like(parameter, dtype=torch.promote_types(parameter.dtype, torch.float32))
        return parameter.grad, parameter.data, state["exp_avg"], state["exp_avg_sq"]
