"""device_count() divides the batch, wraps the rank and drives a loop over GPUs."""

import torch

gpus = torch.cuda.device_count()
per_gpu = 840 // gpus
home = torch.device("cuda", 5 % gpus)
parts = [torch.ones(per_gpu, device=f"cuda:{i}").sum().to(home) for i in range(gpus)]
assert sum(parts).item() == 840.0
