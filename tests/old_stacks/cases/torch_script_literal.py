"""TorchScript names "cuda"."""

import torch


@torch.jit.script
def shift(x):
    return x + torch.ones(2, device="cuda")


assert shift(torch.ones(2).cuda()).tolist() == [2.0, 2.0]
