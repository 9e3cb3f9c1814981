"""State that is rebuilt only when its device differs from the target survives between calls."""

import torch

device = torch.device("cuda:0")
total = None
for value in (1.0, 2.0, 3.0):
    if total is None or total.device != device:
        total = torch.zeros(1, device=device)
    total += value
assert total.item() == 6.0, total
