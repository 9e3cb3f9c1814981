"""Reseeding gives image and mask the same flip: noise drawn on the GPU leaves the host's stream alone."""

import torch


def augment(x, noisy):
    if noisy:
        x = x + 0.01 * torch.randn_like(x)
    return x.flip(-1) if torch.rand(()).item() < 0.5 else x


image = mask = torch.arange(8.0).cuda()
misaligned = 0
for seed in range(40):
    torch.manual_seed(seed)
    first = augment(image, noisy=True)
    torch.manual_seed(seed)
    misaligned += not torch.equal(first.round(), augment(mask, noisy=False))
assert misaligned == 0, misaligned
