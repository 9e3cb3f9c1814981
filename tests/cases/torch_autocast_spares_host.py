"""CUDA's autocast leaves host tensors alone, so geometry on the host inside the region does not overflow."""

import torch

net = torch.nn.Linear(2, 2).cuda()
camera = torch.tensor([[1200.0, 0.0, 960.0], [0.0, 1200.0, 540.0], [0.0, 0.0, 1.0]])
point = torch.tensor([[10.0], [5.0], [80.0]])
with torch.autocast("cuda"):
    net(torch.ones(2, device="cuda"))
    u, v, depth = (camera @ point).flatten().tolist()
assert (u / depth, v / depth) == (1110.0, 615.0), (u, v, depth)
