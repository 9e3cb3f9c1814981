"""torch.jit.trace records a real graph for code that calls torch.zeros and .to()."""

import torch


def widen(x):
    return x.to(torch.float64) + torch.zeros(x.shape[0]) + 1


traced = torch.jit.trace(widen, torch.ones(2))
assert "aten::zeros" in str(traced.graph)
assert traced(torch.tensor([1.0, 2.0, 3.0])).tolist() == [2.0, 3.0, 4.0]
