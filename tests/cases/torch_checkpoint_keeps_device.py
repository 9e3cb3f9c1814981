"""A tensor that was saved from the GPU loads onto the GPU, so cpu() of it is a copy."""

import io

import torch

file = io.BytesIO()
torch.save({"mean": torch.ones(2).cuda()}, file)
file.seek(0)
state = torch.load(file)
backup = state["mean"].cpu()
state["mean"].to("cuda").mul_(2)
assert (backup.tolist(), state["mean"].tolist()) == ([1.0, 1.0], [2.0, 2.0]), (backup, state)
