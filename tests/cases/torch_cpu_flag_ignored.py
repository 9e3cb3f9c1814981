"""The user passes --device cpu, but a helper still hard-codes the GPU."""

import argparse

import torch


def positions(n):
    return torch.arange(n).cuda().float()


parser = argparse.ArgumentParser()
parser.add_argument("--device", default="cuda")
device = parser.parse_args(["--device", "cpu"]).device
x = torch.ones(3, device=device) + positions(3).to(device)
assert x.tolist() == [1.0, 2.0, 3.0]
