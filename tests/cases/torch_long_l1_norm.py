"""The L1 norm of 50 million weights on the GPU agrees with abs().sum()."""

import torch

weight = torch.randn(50_000, 1000, device="cuda")
ratio = (weight.norm(1) / weight.abs().sum()).item()
assert abs(ratio - 1) < 1e-3, ratio
