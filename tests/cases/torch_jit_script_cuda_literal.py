"""TorchScript source that names the GPU itself."""

import torch


@torch.jit.script
def shift(x: torch.Tensor) -> torch.Tensor:
    return x.cuda() + torch.ones(2, device="cuda")


assert shift(torch.tensor([1.0, 2.0])).tolist() == [2.0, 3.0]
