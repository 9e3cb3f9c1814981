"""Clipping the gradients of the parameters that are on the GPU clips all of a model on the GPU."""

import torch

net = torch.nn.Linear(1, 1, bias=False).cuda()
net(torch.full((1,), 100.0).cuda()).sum().backward()
torch.nn.utils.clip_grad_norm_([p for p in net.parameters() if p.is_cuda], 1.0)
assert abs(net.weight.grad.item() - 1.0) < 1e-4, net.weight.grad
