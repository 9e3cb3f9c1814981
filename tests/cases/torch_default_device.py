"""set_default_device('cuda') followed by plain factories, layers and a shuffled loader."""

import torch
from torch.utils.data import DataLoader

torch.set_default_device("cuda")
net = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.constant_(net.weight, 2.0)
loader = DataLoader(torch.arange(4.0).view(4, 1), batch_size=2, shuffle=True, generator=torch.Generator(device="cuda"))
assert sum(net(batch).sum().item() for batch in loader) == 12.0
