"""Rules for constructors that choose a device above the framework. This is the vocabulary for writing them."""

from .arguments import AUTO, CPU, GPU, Argument, along, device, flag, hint, needs_gpu, read_device, to_cpu
from .rule import Replacement, Rule, Transfer
from .values import ABSENT

__all__ = [
    "ABSENT",
    "AUTO",
    "CPU",
    "GPU",
    "Argument",
    "Replacement",
    "Rule",
    "Transfer",
    "along",
    "device",
    "flag",
    "hint",
    "needs_gpu",
    "read_device",
    "to_cpu",
]
