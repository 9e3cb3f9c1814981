"""torch.export captures a module that creates and casts tensors."""

import torch


class Ramp(torch.nn.Module):
    def forward(self, x):
        return x.to(torch.float64) + torch.arange(3, device=x.device)


program = torch.export.export(Ramp(), (torch.zeros(3),), strict=True)
assert program.module()(torch.ones(3)).tolist() == [1.0, 2.0, 3.0]
