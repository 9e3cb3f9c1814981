"""labels.to(output.device) is an upload, so shifting the labels in place leaves the data set alone."""

import torch

net = torch.nn.Linear(2, 3).cuda()
labels = torch.cat([torch.tensor([1, 2]), torch.tensor([3])])
for _ in range(2):
    output = net(torch.ones(3, 2).cuda())
    target = labels.to(output.device)
    target -= 1
assert labels.tolist() == [1, 2, 3], labels
