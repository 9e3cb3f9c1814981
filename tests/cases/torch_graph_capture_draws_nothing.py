"""Capture runs no kernel, so the first replay draws what an eager call would have drawn."""

import torch

x = torch.ones(256, device="cuda")
torch.cuda.manual_seed(5)
eager = torch.nn.functional.dropout(x)
torch.cuda.manual_seed(5)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    graphed = torch.nn.functional.dropout(x)
graph.replay()
assert torch.equal(eager, graphed)
