"""A trainer asks nvidia-smi how much memory each card has in use, and takes the emptiest."""

import subprocess

import torch

table = subprocess.check_output(["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"], text=True)
used = [int(row) for row in table.splitlines()]
torch.cuda.set_device(used.index(min(used)))
assert torch.ones(3).cuda().sum().item() == 3
