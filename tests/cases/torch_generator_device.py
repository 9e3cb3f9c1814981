"""A seeded CUDA Generator makes sampling repeatable."""

import torch

first = torch.Generator(device="cuda").manual_seed(11)
second = torch.Generator("cuda:0").manual_seed(11)
a = torch.randn(5000, generator=first, device="cuda")
b = torch.empty(5000, device="cuda").normal_(generator=second)
pick = torch.multinomial(torch.tensor([0.0, 0.0, 1.0]).cuda(), 1, generator=first)
assert isinstance(first, torch.Generator) and first.initial_seed() == 11
assert (a - b).abs().max().item() == 0.0 and abs(a.std().item() - 1) < 0.1
assert pick.item() == 2
