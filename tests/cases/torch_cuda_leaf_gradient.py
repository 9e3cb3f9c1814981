"""Gradients flow back through .cuda() and .to() to a host leaf."""

import torch

w = torch.tensor([1.0, 3.0], requires_grad=True)
(w.cuda() ** 2).sum().backward()
(w.to("cuda", torch.float64) * 10).sum().backward()
assert w.grad.tolist() == [12.0, 16.0]
