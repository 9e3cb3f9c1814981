"""Pinned staging buffers through .pin_memory() and pin_memory=True."""

import torch

x = torch.tensor([1.0, 2.0]).pin_memory().to("cuda", non_blocking=True)
back = torch.empty(2, pin_memory=True)
back.copy_(x * 3, non_blocking=True)
torch.cuda.synchronize()
assert (back + torch.ones(2, pin_memory=True)).tolist() == [4.0, 7.0]
