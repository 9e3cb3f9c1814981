"""A bare integer names a GPU in .to(), in device= and in torch.device()."""

import torch

rank = 0
net = torch.nn.Linear(2, 1, bias=False).to(rank)
torch.nn.init.constant_(net.weight, 3.0)
x = torch.ones(2).to(rank) + torch.ones(2, device=rank) + torch.ones(2).to(device=rank)
x = x + torch.ones(2, device=torch.device(rank))
assert net(x).item() == 24.0
