"""On the GPU lstsq uses the gels driver, which returns the residuals of an overdetermined system."""

import torch

a = torch.ones(3, 1, device="cuda")
b = torch.tensor([[0.0], [3.0], [6.0]], device="cuda")
error = torch.linalg.lstsq(a, b).residuals.sum().item()
assert abs(error - 18.0) < 1e-3, error
