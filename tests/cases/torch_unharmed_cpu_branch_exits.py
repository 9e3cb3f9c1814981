"""A CPU branch that does its work and then exits is taken, whatever its helper is called."""

import sys

import torch


def print_report():
    assert torch.ones(2).sum() == 2


if not torch.cuda.is_available():
    print_report()
    sys.exit(0)
sys.exit("the GPU branch ran")
