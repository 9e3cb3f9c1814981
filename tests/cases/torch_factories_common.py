"""The everyday factories with device='cuda'."""

import numpy as np
import torch

d = "cuda"
rows = [
    torch.zeros(3, device=d),
    torch.ones(3, device=d),
    torch.full((3,), 2.0, device=d),
    torch.empty(3, device=d).fill_(3),
    torch.arange(3.0, device=d),
    torch.eye(3, device=d)[0],
    torch.linspace(0, 4, 3, device=d),
    torch.tensor([1.0, 0.0, 0.0], device=d),
    torch.as_tensor(np.ones(3, "float32"), device=d),
    torch.asarray([0.0, 0.0, 5.0], device=d),
]
assert sum(rows).tolist() == [9.0, 10.0, 18.0]
