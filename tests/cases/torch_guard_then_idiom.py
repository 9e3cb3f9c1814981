"""A script that got past its assert is not told on the next line that there is no GPU."""

import torch

assert torch.cuda.is_available(), "needs a GPU"
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(2, 1).to(device)
best = {name: weight.cpu() for name, weight in model.state_dict().items()}
saved = best["weight"].clone()
with torch.no_grad():
    model.weight += 1
assert torch.equal(saved, best["weight"])
