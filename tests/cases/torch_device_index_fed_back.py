"""x.device.index is fed back into a device string, set_device and synchronize."""

import torch

x = torch.tensor([1.0, 2.0]).to("cuda")
torch.cuda.set_device(x.device)
mask = torch.tensor([0.0, 3.0], device=f"cuda:{x.device.index}")
torch.cuda.synchronize(x.device)
assert (x * mask).tolist() == [0.0, 6.0]
