"""Noise from a CUDA generator is unrelated to host data that was drawn from the same seed."""

import torch

torch.manual_seed(0)
signal = torch.randn(4096).cuda()
noise = torch.randn(4096, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
correlation = torch.corrcoef(torch.stack([signal, noise]))[0, 1].item()
assert abs(correlation) < 0.1, correlation
