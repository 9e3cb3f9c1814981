"""Autocast is what lets half-precision inputs meet float32 weights."""

import torch

net = torch.nn.Linear(2, 1, bias=False).cuda()
torch.nn.init.constant_(net.weight, 2.0)
x = torch.tensor([[1.0, 2.0]]).cuda().half()
with torch.autocast(device_type="cuda", dtype=torch.float16):
    inside = net(x)


@torch.amp.autocast("cuda")
def predict(batch):
    return net(batch)


assert (inside.item(), predict(x).item()) == (6.0, 6.0)
