"""Module.to() with a device, a device plus dtype, and keywords."""

import torch

conv = torch.nn.Conv2d(1, 1, 2, bias=False).to("cuda")
conv.to(torch.device("cuda:0"), torch.float64)
conv = conv.to(device="cuda", memory_format=torch.channels_last, non_blocking=True)
torch.nn.init.ones_(conv.weight)
x = torch.full((1, 1, 2, 2), 1 + 2.0**-40, dtype=torch.float64).to("cuda")
assert conv(x).item() == 4 + 2.0**-38
