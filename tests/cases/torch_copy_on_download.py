"""The best weights are kept with .cpu(), which on a GPU is a snapshot and not a view."""

import torch

net = torch.nn.Linear(1, 1, bias=False).cuda()
torch.nn.init.ones_(net.weight)
best = {name: value.cpu() for name, value in net.state_dict().items()}
history = []
for _ in range(2):
    net.weight.data += 1
    history.append(net.weight.detach().cpu().numpy())
assert best["weight"].item() == 1.0
assert [h.item() for h in history] == [2.0, 3.0]
