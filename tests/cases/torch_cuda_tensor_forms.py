"""Tensor.cuda() with no argument, an index, a string, a device and keywords."""

import torch

x = torch.tensor([1.0, 2.0])
moved = [
    x.cuda(),
    x.cuda(0),
    x.cuda("cuda:0"),
    x.cuda(torch.device("cuda")),
    x.cuda(device=0),
    x.cuda(non_blocking=True),
    x.cuda(0, True),
]
moved.append(torch.Tensor.cuda(x))
assert torch.stack(moved).sum(0).tolist() == [8.0, 16.0]
