"""One training step under torch.cuda.amp.autocast with torch.cuda.amp.GradScaler."""

import torch

net = torch.nn.Linear(2, 1, bias=False).cuda()
torch.nn.init.ones_(net.weight)
optimizer = torch.optim.SGD(net.parameters(), lr=0.5)
scaler = torch.cuda.amp.GradScaler(init_scale=16.0)
with torch.cuda.amp.autocast():
    loss = net(torch.tensor([[1.0, 4.0]]).cuda()).sum()
scaler.scale(loss).backward()
scaler.step(optimizer)
scaler.update()
assert (loss.item(), net.weight.tolist()) == (5.0, [[0.5, -1.0]])
