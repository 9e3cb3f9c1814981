"""The first request for the GPU is made inside torch.jit.trace, which runs the function twice and compares."""

import torch

traced = torch.jit.trace(lambda x: x.cuda() + torch.ones(2, device="cuda"), torch.zeros(2))
assert traced(torch.tensor([1.0, 2.0])).tolist() == [2, 3]
