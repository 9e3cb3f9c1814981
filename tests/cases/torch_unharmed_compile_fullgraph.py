"""torch.compile captures one whole graph through factories, .to(), .cpu() and autocast."""

import torch


@torch.compile(backend="eager", fullgraph=True)
def step(x):
    with torch.autocast("cpu", enabled=False):
        y = x.to(torch.device("cpu"), torch.float32) + torch.ones(2, device=x.device)
    return y.cpu() * torch.arange(2) + x.new_zeros(2)


assert step(torch.tensor([3, 4])).tolist() == [0.0, 5.0]
