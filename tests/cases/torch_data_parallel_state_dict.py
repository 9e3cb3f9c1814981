"""DataParallel keeps the 'module.' prefix in its state dict and exposes .module."""

import torch

net = torch.nn.DataParallel(torch.nn.Linear(2, 1)).cuda()
net.load_state_dict({"module.weight": torch.tensor([[1.0, 2.0]]), "module.bias": torch.tensor([3.0])})
assert list(net.state_dict()) == ["module.weight", "module.bias"]
assert net.module.bias.item() == 3.0
assert net(torch.ones(2, 2).cuda()).tolist() == [[6.0], [6.0]]
