"""set_device, current_device, torch.cuda.device and device_of choose where tensors go."""

import torch

torch.cuda.init()
torch.cuda.set_device(0)
torch.cuda.set_device("cuda:0")
with torch.cuda.device(0):
    a = torch.ones(2, device=torch.cuda.current_device())
with torch.cuda.device_of(a), torch.cuda.device(a.device):
    b = torch.arange(2, device=f"cuda:{torch.cuda.current_device()}")
assert (a + b).tolist() == [1.0, 2.0]
