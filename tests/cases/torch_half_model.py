"""A convolutional model run in half precision."""

import torch
from torch import nn

net = nn.Sequential(nn.Conv2d(1, 2, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 1))
for p in net.parameters():
    nn.init.constant_(p, 0.5)
net = net.half().cuda().eval()
assert net(torch.ones(1, 1, 3, 3, dtype=torch.half, device="cuda")).item() == 3.0
