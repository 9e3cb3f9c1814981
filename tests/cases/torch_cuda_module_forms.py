"""Module.cuda() chained, in place and with an index, on a model with buffers and on a loss."""

import torch
from torch import nn

net = nn.Sequential(nn.Linear(2, 1, bias=False), nn.BatchNorm1d(1, eps=3.0)).cuda().eval()
net.cuda(0)
net.cuda(device=torch.device("cuda:0"))
nn.init.constant_(net[0].weight, 2.0)
out = net(torch.tensor([[1.0, 4.0]]).cuda())
loss = nn.MSELoss().cuda()(out, torch.tensor([[2.0]]).cuda())
assert abs(out.item() - 5.0) < 1e-4
assert abs(loss.item() - 9.0) < 1e-3
