"""cuda() of a parameter that is on the GPU already returns it, however the line is spelled."""

import torch
from torch import nn

net = nn.Module()
net.first = nn.Parameter(torch.randn(2, device="cuda") / 10).cuda()
start = torch.randn(2, device="cuda") / 10
net.second = nn.Parameter(start).cuda()
net.lost_on_a_gpu_too = nn.Parameter(torch.randn(2) / 10).cuda()
assert [name for name, _ in net.named_parameters()] == ["first", "second"]
