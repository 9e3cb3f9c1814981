"""The script refuses to start unless torch.cuda.is_available()."""

import torch

assert torch.cuda.is_available(), "this tool needs a GPU"
scores = torch.tensor([0.1, 0.7, 0.2]).cuda()
assert scores.argmax().item() == 1
