"""A model that returns its mean loss gives one loss for each replica, and their sum doubles the gradient (two GPUs)."""

import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, x):
        return (self.weight * x).mean()


net = torch.nn.DataParallel(Net().cuda(), device_ids=[0, 1])
losses = net(torch.arange(4.0).cuda())
(losses.sum() / len(net.device_ids)).backward()
assert net.module.weight.grad.item() == 1.5, net.module.weight.grad
assert losses.tolist() == [0.5, 2.5]
