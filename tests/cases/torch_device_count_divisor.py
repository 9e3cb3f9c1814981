"""device_count() divides the batch, wraps the rank and drives a loop over cards."""

import torch

cards = torch.cuda.device_count()
per_card = 840 // cards
home = torch.device("cuda", 5 % cards)
parts = [torch.ones(per_card, device=f"cuda:{i}").sum().to(home) for i in range(cards)]
assert sum(parts).item() == 840.0
