"""An LSTM that was captured in a CUDA graph replays on new input."""

import torch

net = torch.nn.LSTM(4, 4).cuda()
x = torch.zeros(3, 1, 4, device="cuda")
net(x)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y, _ = net(x)
x.fill_(1.0)
graph.replay()
assert torch.allclose(y, net(x)[0], atol=1e-5)
