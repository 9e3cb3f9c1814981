"""Random factories with device='cuda', checked through facts that hold for any seed."""

import torch

d = torch.device("cuda")
assert torch.randperm(5, device=d).sort().values.tolist() == [0, 1, 2, 3, 4]
assert torch.randint(7, 8, (3,), device=d).tolist() == [7, 7, 7]
assert abs(torch.rand(20000, device=d).mean().item() - 0.5) < 0.03
assert abs(torch.randn(20000, device=d).std().item() - 1.0) < 0.06
assert abs(torch.normal(4.0, 0.1, size=(20000,), device=d).mean().item() - 4.0) < 0.02
