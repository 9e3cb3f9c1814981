"""x.get_device() is fed back into .cuda(), .to(), device= and a device string."""

import torch

x = torch.tensor([1.0, 2.0]).cuda()
where = x.get_device()
total = x + torch.ones(2).cuda(where) + torch.ones(2).to(where) + torch.ones(2, device=where)
total += torch.ones(2).to(f"cuda:{where}")
assert total.tolist() == [5.0, 6.0]
