"""Trains with autocast and a scaler that name CUDA, on whichever device there is."""

import warnings

import torch

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(8, 8).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.randn(4, 8, device=device)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    scaler = torch.amp.GradScaler("cuda")
    with torch.autocast("cuda"):
        y = model(x)
        print(y.dtype, torch.is_autocast_enabled(), scaler.is_enabled())
    scaler.scale(y.square().sum()).backward()
    scaler.step(optimizer)
    scaler.update()
print(sum("CUDA is not available" in str(warning.message) for warning in caught), model.weight.tolist())
with torch.autocast("cpu"), torch.autocast("cuda", enabled=False):
    print(model(x).softmax(0).tolist())
