"""Lazy layers are moved and cast before their first call gives them a shape."""

import torch

net = torch.nn.Sequential(torch.nn.LazyLinear(2), torch.nn.LazyBatchNorm1d()).to("cpu").double().cpu().eval()
x = torch.ones(1, 3, dtype=torch.float64)
net(x)
for p in net[0].parameters():
    torch.nn.init.ones_(p)
assert list(net[0].weight.shape) == [2, 3]
assert net(x).round().tolist() == [[4.0, 4.0]]
