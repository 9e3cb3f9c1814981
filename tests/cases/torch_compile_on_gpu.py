"""torch.compile with fullgraph=True over code that names the GPU."""

import torch


@torch.compile(backend="eager", fullgraph=True)
def offset(x):
    return x.cuda() + torch.full((2,), 3.0, device="cuda")


assert offset(torch.tensor([1.0, 2.0])).tolist() == [4.0, 5.0]
