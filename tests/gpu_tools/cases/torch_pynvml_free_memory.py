"""A script reads the card's free memory through NVML before it loads its model."""

import pynvml
import torch

pynvml.nvmlInit()
free = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).free
assert free > 2**20
assert torch.ones(3, device="cuda:0").sum().item() == 3
