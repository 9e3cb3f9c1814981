"""A captured CUDA graph is replayed after its static input is overwritten."""

import torch

static_in = torch.zeros(2, device="cuda")
warmup = static_in * 2 + 1
torch.cuda.synchronize()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    static_out = static_in * 2 + 1
static_in.copy_(torch.tensor([3.0, 4.0]))
graph.replay()
assert static_out.tolist() == [7.0, 9.0]
