"""DataParallel over device_ids=[0, 1], forward and backward (needs a second GPU)."""

import torch

net = torch.nn.DataParallel(torch.nn.Linear(1, 1, bias=False).cuda(), device_ids=[0, 1], output_device=0)
torch.nn.init.constant_(net.module.weight, 2.0)
out = net(torch.arange(4.0).view(4, 1).cuda())
out.sum().backward()
assert out.flatten().tolist() == [0.0, 2.0, 4.0, 6.0]
assert net.module.weight.grad.item() == 6.0
