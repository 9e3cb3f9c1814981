"""A tensor on the GPU is no torch.FloatTensor, which old code relies on to pick a side."""

import torch


def snapshot(t):
    return t if isinstance(t, torch.FloatTensor) else t.cpu()


weight = torch.ones(1).cuda()
saved = snapshot(weight)
weight += 1
assert saved.item() == 1.0, saved
