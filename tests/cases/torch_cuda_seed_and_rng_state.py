"""torch.cuda.manual_seed and the CUDA RNG state alone replay draws made on the GPU."""

import torch

torch.cuda.manual_seed_all(5)
first = torch.rand(64, device="cuda")
torch.cuda.manual_seed(5)
again = torch.rand(64, device="cuda")
state = torch.cuda.get_rng_state()
third = torch.rand(64, device="cuda")
torch.cuda.set_rng_state(state)
replay = torch.rand(64, device="cuda")
assert ((first == again).sum().item(), (third == replay).sum().item()) == (64, 64)
assert (first == third).sum().item() < 4
