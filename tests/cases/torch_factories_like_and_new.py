"""*_like functions and Tensor.new_* methods that override the device."""

import torch

x = torch.tensor([5.0, 6.0])
like = torch.zeros_like(x, device="cuda") + torch.ones_like(x, device="cuda")
like += torch.full_like(x, 2, device="cuda") + torch.empty_like(x, device="cuda").fill_(3)
new = x.new_zeros(2, device="cuda") + x.new_ones(2, device="cuda")
new += x.new_full((2,), 4, device="cuda") + x.new_tensor([1, 2], device="cuda")
assert (like.tolist(), new.tolist()) == ([6.0, 6.0], [6.0, 7.0])
