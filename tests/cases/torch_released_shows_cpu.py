"""People check that forcecpu works by looking at the device. This passes only under forcecpu."""

import torch

x = torch.nn.Linear(2, 2).cuda()(torch.ones(2).cuda())
assert x.device.type == "cpu" and x.device == torch.device("cpu") and not x.is_cuda
shown = f"{x.device} {x!r}"
assert "cuda" not in shown, shown
