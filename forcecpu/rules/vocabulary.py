"""Rules for constructors that choose a device above the framework. This is the vocabulary for writing them."""

from .arguments import AUTO, CPU, GPU, Argument, along, device, flag, hint, needs_gpu, read_device, to_cpu
from .config_copy import ABSENT
from .rule import Loader, Replacement, Rule, ScriptRule, Transfer

__all__ = [
    "ABSENT",
    "AUTO",
    "CPU",
    "GPU",
    "Argument",
    "Loader",
    "Replacement",
    "Rule",
    "ScriptRule",
    "Transfer",
    "along",
    "device",
    "flag",
    "hint",
    "needs_gpu",
    "read_device",
    "to_cpu",
]
